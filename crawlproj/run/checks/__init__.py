"""The checks on a run: what is measured, what is usual, and how a finding is told."""
