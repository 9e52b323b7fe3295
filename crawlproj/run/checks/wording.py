"""Says what a run changed, what is wrong with a suspect one, and what to do about it."""

import math
import shlex
import sqlite3
import sys
from collections.abc import Iterable
from pathlib import Path

from crawlproj.cache.entry import short_id
from crawlproj.cache.policy import is_lasting
from crawlproj.run.checks import sampling
from crawlproj.run.checks.rules import Finding
from crawlproj.run.checks.sampling import Example
from crawlproj.run.record.pages import NAMED, Culprit, Pages, blamed
from crawlproj.run.record.runs import Run, last_run
from crawlproj.run.tables.items import is_key_by_content
from crawlproj.run.tables.keys import Keys
from crawlproj.utils.arguments import lasting
from crawlproj.utils.secrets import HIDDEN, without_secrets
from crawlproj.utils.text import as_json, count, cut, differing, printable

_SHOWN_ROWS = _EXPLAINED = 3
_LISTED = 20


def changes_line(run: Run) -> str:
    if run.baseline is None:
        return ""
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


def explanation(
    db: sqlite3.Connection, run: Run, findings: list[Finding], pages: Pages
) -> list[str]:
    """Each finding, some with rows before and after, and the pages that those rows came from.

    Those pages are noted in `run` too.
    """
    lines = [
        f"Run {run.number} is suspect: pages changed, and this is unlike the recent good runs:"
    ]
    culprits: list[Culprit] = []
    for number, finding in enumerate(findings[:_LISTED]):
        lines.append(f"  {finding}")
        if number < _EXPLAINED:
            shown, names = _first_ones(sampling.examples(db, run, finding))
            lines += [f"    {_example(each, finding)}" for each in shown]
            own = [] if finding.check == "rows" else pages.named(names)
            if not own and finding.is_about_rows:
                own = pages.that_gave_less()
            culprits += [page for page in own if page not in culprits]
    if findings[_LISTED:]:
        lines.append(f"  and {len(findings) - _LISTED:,} more")
    run.blamed = blamed(culprits)
    if culprits:
        lines += ["Pages to blame:", *dict.fromkeys(f"  {p.url}{_symptom(p)}" for p in culprits)]
    if stored := next((page for page in culprits if page.entry), None):
        source = not findings[0].is_about_rows
        lines.append(f"To see why: {_command_to_see(stored, run, source=source)}")
    return lines


def advice(run: Run, *, has_other_outputs: bool, is_held: bool) -> list[str]:
    lines = ["The next run asks for the changed pages again. If this result is real, add --accept."]
    if is_held:
        return lines
    if has_other_outputs:
        command = shlex.join([program(), "reparse", run.spider])
        lines.append(
            "Databases and feeds have had this run's rows. To restore the earlier ones: "
            f"{command} --as-of {run.baseline} --restore"
        )
    return [*lines, "With RUN_HOLD_OUTPUT = True, feeds and databases wait until a run is good."]


def on_keys(run: Run, keys: Keys) -> list[str]:
    """What looks like a slip in `item_key`, and shows only once the items are known."""
    lines = []
    for name, table in run.tables.items():
        if table.rows and name and not table.key and name not in keys.declared():
            lines.append(f"item_key does not name the class {name}, so its rows have no key.")
        for field in table.key or () if table.rows else ():
            if not table.fields.get(field):
                hint = " For several fields, write a tuple." if "," in field else ""
                lines.append(f"No {name or 'item'} has a value in {field!r} of item_key.{hint}")
    return lines


def on_rewrites(run: Run, rewrites: list[Finding]) -> str:
    listed = "; ".join(map(str, rewrites[:_EXPLAINED]))
    more = f"; and {len(rewrites) - _EXPLAINED:,} more" if rewrites[_EXPLAINED:] else ""
    return f"This is put down to a change of the spider since run {run.baseline}: {listed}{more}"


def on_losses(run: Run, share: float) -> str:
    if run.is_accepted:
        kept = count(sum(table.kept for table in run.tables.values()), "row")
        return f"The run lost {share:.1%} of its pages, which is allowed. It keeps {kept} of those."
    return (
        f"The run lost {share:.1%} of its pages. With RUN_MAX_LOST = {math.ceil(share * 100) / 100}"
        ", or with --accept, that is allowed, and the rows of those pages stay as they were."
    )


def why_unchecked(db: sqlite3.Connection, run: Run) -> str:
    """For a run that has no baseline."""
    if last_run(db, "series = ? AND number < ?", run.series, run.number):
        return "no earlier run with its arguments was good"
    if not (other := last_run(db, "spider = ? AND number < ?", run.spider, run.number)):
        return f"it is the first run of {run.spider}"
    now, then = (
        lasting(without_secrets(r.arguments), run.volatile_arguments) for r in (run, other)
    )
    names = [name for name in now | then if now.get(name) != then.get(name)]
    pairs = {name: differing(then.get(name), now.get(name)) for name in names}
    listed = ", ".join(f"{name} was {old} and is {new}" for name, (old, new) in pairs.items())
    return (
        f"its arguments are not those of run {other.number}: {listed}. List an argument that "
        "changes in each run in the spider's volatile_arguments"
    )


def program() -> str:
    return "crawlproj" if "crawlproj" in Path(sys.argv[0]).parts[-2:] else "scrapy"


def _first_ones(examples: Iterable[Example]) -> tuple[list[Example], list[bytes]]:
    """A few rows, and a few of the pages that such rows came from."""
    shown: list[Example] = []
    pages: dict[bytes, None] = {}
    for each in examples:
        if len(shown) < _SHOWN_ROWS:
            shown.append(each)
        if each.page:
            pages[each.page] = None
        if len(pages) == NAMED:
            break
    return shown, list(pages)


def _example(each: Example, finding: Finding) -> str:
    if finding.is_about_rows:
        return f"gone: {cut(as_json(each.before))}"
    name = each.key[:9] if is_key_by_content(each.key) else cut(each.key)
    return f"{name}: {' → '.join(differing(each.before, each.after))}"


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
        return shlex.join([program(), "cache", "show", *which])
    options = ["--since", str(run.baseline), "--until", str(run.number), *["--source"] * source]
    is_new = not any((page.items[0], page.links[0]))
    return shlex.join(
        [program(), "cache", *(["show", *which] if is_new else ["diff", *which, *options])]
    )
