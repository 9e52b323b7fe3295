"""Saves a run as a fixture: replays it, chooses pages, and writes them without their secrets."""

import mimetypes
import os
import re
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from scrapy.crawler import Crawler, CrawlerProcessBase
from scrapy.settings import SETTINGS_PRIORITIES, BaseSettings, default_settings

from crawlproj.reparse.launch import reparse
from crawlproj.reparse.options import Options
from crawlproj.run.past import find_run
from crawlproj.run.rows import is_filled
from crawlproj.testing import fixture as files
from crawlproj.testing.comparing import differences
from crawlproj.testing.dummies import Dummies, dummy_for
from crawlproj.testing.fixture import Fixture, FixturePage
from crawlproj.testing.names import RequestNames, secret_parts
from crawlproj.testing.runner import Runner
from crawlproj.testing.sample import Sample
from crawlproj.testing.tape import FOLDER, Tape, TapeAddon, Taped
from crawlproj.utils import clock
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import HIDDEN, scrubbed, without_secrets
from crawlproj.utils.settings import FINAL_PRIORITY, RECORDED_OUTPUTS, read_as_of
from crawlproj.utils.text import redact
from crawlproj.utils.times import timestamp

# Of what `-s` gives, a fixture keeps the project's own settings and these.
_KEPT_SETTINGS = ("ITEM_KEY", "DEPTH_LIMIT", "HTTPCACHE_IGNORED_PARAMETERS", "OUTPUT_PIPELINES")
_OUR_SETTINGS = re.compile(r"_|(HTTPCACHE|OUTPUT|RUN|STATE|AWS|PRACTICE|PROXIES)(_|$)|\w+_URL$")
_ENDINGS = {"html": ".html", "xml": ".xml", "json": ".json"}


@dataclass
class Wish:
    arguments: dict[str, str]
    pattern: re.Pattern[str] | None = None
    takes_all: bool = False


class Made(NamedTuple):
    pages: int
    rows: int
    has_login: bool
    unlike: list[str]  # Pages that give other rows in the fixture than in the whole run.
    missing_files: int


def make_fixture(
    process: CrawlerProcessBase, crawler: Crawler, wish: Wish, target: Path, root: Path
) -> Made:
    if target.exists() and any(target.iterdir()) and not (target / files.MAIN_FILE).exists():
        raise SetupError(f"{target} exists, and is no fixture. Choose another --name.")
    given = _given_settings(process.settings)
    with tempfile.TemporaryDirectory(prefix="crawlproj-") as scratch:
        options = Options(arguments=dict(wish.arguments), is_dry=True, secret_for=dummy_for)
        tape = _replay(process, crawler, options, Path(scratch))
        numbers = _chosen(tape, wish)
        writer = _Writer(crawler, options, tape, given)
        draft = target.with_name(f".{target.name}.draft")  # Below the same scrapy.cfg.
        shutil.rmtree(draft, ignore_errors=True)
        try:
            with clock.present(), closing(Runner()) as runner:
                played = _write(writer, runner, numbers, draft, root)
            shutil.rmtree(target, ignore_errors=True)
            draft.rename(target)
        except OSError as error:
            raise SetupError(f"Can't write {target}: {error}") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    kept = [tape.taped[number] for number in played["used"]]
    has_login = any(map(_may_be_private, kept))
    unlike = _unlike(kept, played["rows"])
    return Made(len(kept), len(played["rows"]), has_login, unlike, tape.missing_files)


def _may_be_private(taped: Taped) -> bool:
    """A cookie that an ordinary page has set is no login."""
    parts = set(secret_parts(taped.request))
    if taped.request.method == "GET" and taped.page.parent:
        parts.discard("the header Cookie")
    return bool(parts)


def _replay(process: CrawlerProcessBase, crawler: Crawler, options: Options, folder: Path) -> Tape:
    settings = crawler.settings
    settings.set(FOLDER, str(folder), FINAL_PRIORITY)
    settings.set("ADDONS", settings.getdict("ADDONS") | {TapeAddon: 9000}, FINAL_PRIORITY)
    summary = reparse(process, crawler, options)
    tape = crawler.get_downloader_middleware(Tape)
    assert tape
    if summary.errors:
        raise SetupError(summary.errors[0])
    if missing := [line for line in summary.lost.examples if "is not in the cache" in line]:
        raise SetupError(f"The run can't be replayed whole: {missing[0]}")
    if not summary.counts["items"]:
        raise SetupError(" ".join(["The replay gave no item.", *summary.lost.examples[:1]]))
    return tape


def _chosen(tape: Tape, wish: Wish) -> set[int]:
    if wish.takes_all:
        return set(tape.taped)
    sample = Sample(tape.taped)
    if not wish.pattern:
        sample.take_typical()
    elif not sample.take_matching(wish.pattern):
        raise SetupError(f"No page of the run matches --url {wish.pattern.pattern}")
    return sample.numbers


def _write(
    writer: "_Writer", runner: Runner, numbers: set[int], folder: Path, root: Path
) -> dict[str, Any]:
    """Which files and inline downloads the chosen pages need shows only in a replay."""
    writer.write(folder, numbers | writer.unqueued)
    played = runner.play(folder, root)
    if played["errors"]:
        raise SetupError(
            f"The spider fails on these pages, so mend it first: {played['errors'][0]}"
        )
    writer.prune(folder, set(played["used"]))
    files.write_json(folder / files.ROWS_FILE, played["rows"])
    files.write_json(folder / files.LINKS_FILE, played["links"])
    if not played["rows"]:
        advice = "Choose others with --url, or take --all."
        raise SetupError(f"The chosen pages give no row. {advice} {runner.log[-500:]}".strip())
    again = runner.play(folder, root)
    if unsteady := next(differences(played["rows"], again["rows"], {}, {}), None):
        raise SetupError(
            f"Two replays give different rows. Name the field in volatile_fields.\n{unsteady}"
        )
    return played


def _unlike(kept: list[Taped], rows: list[dict[str, Any]]) -> list[str]:
    filled = defaultdict(list)
    for row in rows:
        filled[row["page"]].append(sum(map(is_filled, row["row"].values())))
    return [scrubbed(t.page.url) for t in kept if sorted(t.rows) != sorted(filled[t.page.number])]


def _given_settings(settings: BaseSettings) -> dict[str, Any]:
    cmdline = SETTINGS_PRIORITIES["cmdline"]
    return {
        name: settings[name]
        for name in map(str, settings)
        if settings.getpriority(name) == cmdline and isinstance(settings[name], str)
        if name in _KEPT_SETTINGS
        or not (hasattr(default_settings, name) or _OUR_SETTINGS.match(name))
    }


def _zone_at(moment: float) -> str:
    offset = time.localtime(moment).tm_gmtoff
    hours, minutes = divmod(abs(offset) // 60, 60)
    return f"LOCAL{'-' if offset > 0 else '+'}{hours:02}:{minutes:02}"  # POSIX counts westwards.


class _Writer:
    def __init__(
        self, crawler: Crawler, options: Options, tape: Tape, given: dict[str, Any]
    ) -> None:
        settings, self._tape = crawler.settings, tape
        self.unqueued = {number for number, t in tape.taped.items() if not t.page.is_queued}
        self._dummies = Dummies(settings, options.arguments)
        times = [each.page.time for each in tape.taped.values()]
        choice = find_run(settings, crawler.spidercls.name, options.arguments)
        started = choice.recording.first.started if choice else read_as_of(settings) or min(times)
        self._names = RequestNames(settings, self._dummies, started, max(times))
        self._fixture = Fixture(
            spider=crawler.spidercls.name,
            module=crawler.spidercls.__module__,
            settings_module=os.environ.get("SCRAPY_SETTINGS_MODULE", ""),
            arguments=self._public(options.arguments),
            settings=self._public(given),
            time=timestamp(started),
            zone=_zone_at(started),
            started=round(started, 3),
            ended=max(times),
            output_pipelines=sorted(settings.getlist(RECORDED_OUTPUTS)),
            pages=[],
        )

    def write(self, folder: Path, numbers: set[int]) -> None:
        taped = [self._tape.taped[number] for number in sorted(numbers)]
        for each in taped:
            self._dummies.note_request(each.request)
            if not each.page.error:
                self._dummies.note_response(self._tape.response_of(each.page))
        # Where only a secret's value tells two links of a page apart, it stays in their names.
        siblings = Counter(
            (parent, loose)
            for parent, loose, _ in {self._identity(each) for each in self._tape.taped.values()}
        )
        (folder / "pages").mkdir(parents=True)
        for each in taped:
            parent, loose, exact = self._identity(each)
            name = loose if siblings[parent, loose] == 1 else exact
            self._fixture.pages.append(self._write_page(folder, replace(each.page, request=name)))
        self._fixture.write(folder)

    def prune(self, folder: Path, used: set[int]) -> None:
        for page in self._fixture.pages:
            if page.number not in used and page.file:
                (folder / page.file).unlink()
        self._fixture.pages = [page for page in self._fixture.pages if page.number in used]
        self._fixture.write(folder)

    def _identity(self, each: Taped) -> tuple[int, str, str]:
        parent = each.page.parent if each.page.is_queued else -1
        return parent, self._names.loose(each.request), self._names.exact(each.request)

    def _write_page(self, folder: Path, page: FixturePage) -> FixturePage:
        dummies = self._dummies
        if page.error:
            return replace(page, error=dummies.in_text(page.error))
        response, url = self._tape.response_of(page), redact(dummies.in_text(page.url))
        media_type = (response.headers.get(b"Content-Type") or b"").decode("latin-1")
        ending = _ENDINGS.get(page.kind) or mimetypes.guess_extension(media_type.partition(";")[0])
        if ending in (None, ".py", ".txt"):  # pytest might collect it.
            ending = ".body"
        slug = re.sub(r"[^a-z0-9]+", "-", urlsplit(url).path.lower())[-40:].strip("-") or "index"
        file = f"pages/{page.number:04}-{slug}{ending}"
        (folder / file).write_bytes(dummies.in_bytes(response.body))
        headers = [dummies.in_bytes(h.encode("latin-1")).decode("latin-1") for h in page.headers]
        return replace(page, url=url, headers=headers, file=file)

    def _public(self, values: dict[str, str]) -> dict[str, str]:
        """Those that are secret, or hold a secret, with dummies."""
        hidden = without_secrets(values)
        return {
            name: dummy_for(name) if hidden[name] == HIDDEN else self._dummies.in_text(value)
            for name, value in values.items()
        }
