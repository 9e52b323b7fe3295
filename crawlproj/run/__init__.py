"""One run of a spider: its outcome, progress, summary and workers."""
