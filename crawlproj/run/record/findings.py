"""Says what a run changed, and what is wrong with a suspect one."""

import shlex
import sys
from pathlib import Path

from crawlproj.cache.entry import short_id
from crawlproj.cache.policy import is_lasting
from crawlproj.run.record.checks import Fall
from crawlproj.run.record.pages import Culprit, Pages
from crawlproj.run.record.runs import Run
from crawlproj.utils.secrets import HIDDEN
from crawlproj.utils.text import count, printable

_NAMED_PAGES = 3


def changes_line(run: Run) -> str:
    if run.baseline is None:
        is_news = run.number > 1 and run.result == "good"
        return f"Run {run.number} is the first good one with these arguments." * is_news
    counts = f"{run.added:,} added, {run.changed:,} changed"
    gone = (
        f", {run.gone:,} gone" if run.result == "good" else f" (run {run.number} is {run.result})"
    )
    lines = [f"Since run {run.baseline}: {counts}{gone}"]
    for name, table in run.tables.items():
        if len(run.tables) > 1:
            counts = f"{table.added:,} added, {table.changed:,} changed, {table.gone:,} gone"
            lines.append(f"  {name or run.spider}: {counts}")
        lines += [f"  The field {old} is now {new}." for old, new in table.renamed.items()]
    return "\n".join(map(printable, lines))


def accusation(run: Run, falls: list[Fall], pages: Pages) -> list[str]:
    """What fell, and a few of the pages to blame."""
    field = falls[0].field
    if field is None:
        culprits = pages.pages_that_gave_less(_NAMED_PAGES)
    else:
        culprits = pages.pages_that_lack(field, _NAMED_PAGES)
    lines = [
        f"Run {run.number} is suspect: pages changed, and this fell below the recent good runs:"
    ]
    lines += [f"  {fall}" for fall in falls]
    lines += ["Pages to blame:", *(f"  {page.url}{_symptom(page)}" for page in culprits)]
    if stored := next((page for page in culprits if page.entry), None):
        lines.append(f"To see why: {_command_to_see(stored, run, source=field is not None)}")
    return lines


def advice(run: Run, *, has_other_outputs: bool) -> list[str]:
    lines = ["The next run asks for the changed pages again. If this result is real, add --accept."]
    if has_other_outputs:
        command = shlex.join([_program(), "reparse", run.spider])
        lines.append(
            "Databases and feeds have had this run's rows. To restore the earlier ones: "
            f"{command} --as-of {run.baseline} --restore"
        )
    return lines


def _symptom(page: Culprit) -> str:
    if page.status >= 300:
        return f" (HTTP {page.status})"
    pairs = (("item", page.items), ("link", page.links))
    lost = [f"{count(before, noun)} → {now:,}" for noun, (before, now) in pairs if now < before]
    return f" ({', '.join(lost)})" if lost else ""


def _command_to_see(page: Culprit, run: Run, *, source: bool) -> str:
    assert page.entry
    which = [*[page.url] * (HIDDEN not in page.url), "--entry", short_id(page.entry)]
    if not is_lasting(page.status):  # A failure is kept beside the good copy, and not after it.
        return shlex.join([_program(), "cache", "show", *which])
    options = ["--since", str(run.baseline), "--until", str(run.number), *["--source"] * source]
    is_new = not any((page.items[0], page.links[0]))
    return shlex.join(
        [_program(), "cache", *(["show", *which] if is_new else ["diff", *which, *options])]
    )


def _program() -> str:
    return "crawlproj" if "crawlproj" in Path(sys.argv[0]).parts[-2:] else "scrapy"
