"""Says in a few words why a run is not good."""

from crawlproj.run.record.pages import Pages
from crawlproj.run.record.runs import Run
from crawlproj.run.summary import Summary
from crawlproj.utils.text import count


def cause_of(run: Run, pages: Pages, figures: Summary) -> str:
    if run.cause or run.result == "good":
        return run.cause
    if run.result == "stale":
        return f"expired copies stood in for {count(figures.counts['stale'], 'page')}"
    loss = pages.commonest_loss() if run.result == "partial" and run.reason == "finished" else None
    if loss:
        return f"{loss[0]} on {loss[1]:,} of {count(max(loss[1:]), 'page')}"
    cause = from_lines(run)
    if not run.row_count and not run.lost and figures.skipped.examples and run.reason == "finished":
        cause += f", and links skipped: {_without_url(figures.skipped.examples[0])}"
    return cause


def from_lines(run: Run) -> str:
    """From what every release has recorded."""
    if run.findings[1:]:
        return run.findings[1].strip()
    if run.reason != "finished":
        return f"stopped by {run.reason}" if run.ended else "killed"
    if run.failures:
        return _without_url(run.failures[0])
    return "it has only a part of the rows" if run.row_count else "no rows"


def _without_url(line: str) -> str:
    return line.partition(": ")[2] or line
