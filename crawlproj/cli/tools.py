"""The options that point `shell`, `parse`, `fetch` and `view` at the stored copy of a page."""

import argparse
from contextlib import closing

from scrapy.commands import ScrapyCommand
from scrapy.exceptions import UsageError
from scrapy.settings import Settings

from crawlproj.cache.entry import Entry, short_id
from crawlproj.cache.errors import CacheError
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import Catalog, open_catalog
from crawlproj.cache.query.copies import CopyListing, copies_of
from crawlproj.cache.query.filters import parse_key
from crawlproj.cache.query.variants import describe_variant
from crawlproj.cli.filters import typed
from crawlproj.run.record.runs import last_run
from crawlproj.run.state import fetch_state
from crawlproj.utils import runs_file
from crawlproj.utils.blocking import LoopThread
from crawlproj.utils.errors import SetupError
from crawlproj.utils.secrets import without_secrets
from crawlproj.utils.settings import CHOSEN_ENTRY, read_as_of, read_flag
from crawlproj.utils.terminal import say
from crawlproj.utils.text import printable
from crawlproj.utils.times import timestamp

_LISTED = 20


class StoredCopy(ScrapyCommand):
    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        add = parser.add_argument
        add(
            "--offline",
            action="store_true",
            help="use the stored copy, however old, and send nothing",
        )
        add("--as-of", metavar="WHEN", help="use the stored copy of then, and send nothing")
        add("--entry", type=typed(parse_key), metavar="ID", help="use this one of the URL's copies")

    def process_options(self, args: list[str], opts: argparse.Namespace) -> None:
        if opts.offline or opts.entry:
            opts.set.append("HTTPCACHE_IGNORE_MISSING=True")
        if opts.as_of is not None:
            opts.set.append(f"HTTPCACHE_AS_OF={opts.as_of}")
        super().process_options(args, opts)
        settings = self.settings
        assert settings is not None
        if not getattr(opts, "output", None) and not getattr(opts, "overwrite_output", None):
            settings.set("FEEDS", {}, "cmdline")  # One page's items would replace a crawl's.
        try:
            fetch_state(settings)
            is_past = read_as_of(settings) is not None
            is_offline = is_past or read_flag(settings, "HTTPCACHE_IGNORE_MISSING")
            if is_offline and args and args[0].startswith(("http://", "https://")):
                with closing(LoopThread()) as thread:
                    thread.run(_choose_copy(settings, args[0], opts))
        except (SetupError, CacheError) as error:
            raise UsageError(str(error), print_help=False) from None


async def _choose_copy(settings: Settings, url: str, opts: argparse.Namespace) -> None:
    """The one that the last run got, even from behind a login. Otherwise a plain GET's will do."""
    project = ProjectCache(settings, opts.spider)
    async with open_catalog(project, as_of=project.rules.as_of) as catalog:
        copies = await copies_of(catalog, url, opts.entry)
        if opts.entry and not copies:
            raise SetupError(f"The cache has no entry {opts.entry} for that URL.")
        gets = [copy for copy in copies if copy.info.method == "GET"]
        likely = [c for c in gets if c.runs] or [c for c in copies if c.runs] or copies
        if not opts.entry and (not likely or any(copy.is_plain for copy in likely)):
            if likely[1:]:
                listed = await _list(catalog, likely)
                say(f"This is the plain copy. --entry chooses another:{listed}")
            return
        if likely[1:]:
            listed = await _list(catalog, likely)
            raise SetupError(f"The cache has several copies. Choose one with --entry:{listed}")
        say(f"This is the copy {await _described(catalog, likely[0])}")
        settings.set(CHOSEN_ENTRY, likely[0].info.ref.as_json(), "cmdline")


async def _list(catalog: Catalog, copies: list[CopyListing]) -> str:
    lines = [f"\n  {await _described(catalog, copy)}" for copy in copies[:_LISTED]]
    more = f"\n  and {len(copies) - _LISTED:,} more, which `scrapy cache ls` lists"
    return printable("".join(lines) + (more if copies[_LISTED:] else ""), keep="\n")


async def _described(catalog: Catalog, copy: CopyListing) -> str:
    info, [entry] = copy.info, await catalog.storage.read_many([copy.info.ref])
    parts = [f"{short_id(info.key)}: {info.method}, {info.status}, of {timestamp(info.validated)}"]
    with runs_file.reading(catalog.project.settings) as db:
        for crawl, spider in copy.runs.items():
            name = f"the last run of {spider}"
            if run := last_run(db, "crawl = ?", crawl):
                given = without_secrets(run.arguments).items()
                name = f"run {run.number} of {spider}" + "".join(f" -a {n}={v}" for n, v in given)
            parts.append(f"which {name} got")
    if isinstance(entry, Entry) and (variant := describe_variant(entry)):
        parts.append(variant)
    return ", ".join(parts)
