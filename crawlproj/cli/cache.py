"""The arguments of `scrapy cache`, and the frame that each subcommand runs in."""

import argparse
import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from scrapy.settings import Settings

from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import open_catalog
from crawlproj.cache.query.filters import parse_pattern
from crawlproj.cli import cleaning, history, listing, page, transfer
from crawlproj.cli.context import Context
from crawlproj.cli.filters import add_filter_options, typed
from crawlproj.cli.frame import exit_code_with_state
from crawlproj.utils.settings import read_when
from crawlproj.utils.terminal import say

Subcommand = Callable[[Context], Awaitable[int]]


def add_subcommands(parser: argparse.ArgumentParser) -> None:
    choices = parser.add_subparsers(
        title="subcommands",
        dest="subcommand",
        required=True,
        metavar="SUBCOMMAND",
        prog="scrapy cache",
    )

    def command(
        work: Subcommand, *, filters: bool = False, dated: bool = False
    ) -> Callable[..., object]:
        summary = f"{work.__doc__}."
        sub = choices.add_parser(work.__name__.rstrip("_"), help=summary, description=summary)
        sub.set_defaults(work=work)
        add = sub.add_argument
        add("--json", action="store_true", help="print JSON, for scripts")
        add("--spider", metavar="NAME", help="apply this spider's own settings, such as its expiry")
        # Scrapy's own -s works only before the subcommand.
        add("-s", "--set", dest="later_settings", action="append", default=[], metavar="NAME=VALUE")
        add("-L", "--loglevel", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
        add("--nolog", action="store_true", help=argparse.SUPPRESS)
        if dated:
            add("--as-of", metavar="WHEN", help="as of a date, a time, an age or a run's number")
        if filters:
            add_filter_options(sub)
        return add

    command(listing.stats, filters=True)
    command(listing.ls, filters=True, dated=True)
    for work in (page.show, page.explain):
        add = command(work, dated=True)
        page.add_request_options(add)
        if work is page.show:
            add("--raw", action="store_true", help="write the body's bytes, and nothing else")
    page.add_request_options(command(history.history))
    page.add_request_options(add := command(history.diff))
    add("versions", nargs="*", type=int, metavar="VERSION", help="old and new, as in `history`")
    add("--since", metavar="WHEN", help="the old version is the one of then")
    add("--until", metavar="WHEN", help="the new version is the one of then")
    add("--source", action="store_true", help="compare the source, and not the visible text")
    add = command(history.grep, filters=True, dated=True)
    add("pattern", type=typed(parse_pattern), metavar="PATTERN", help="a regular expression")
    add("-i", "--ignore-case", action="store_true", help="match either case")
    add("-l", "--list", action="store_true", help="print only the URLs")
    add("--text", action="store_true", help="search the visible text, and not the source")
    add("--all-versions", action="store_true", help="search earlier versions too")
    add = command(cleaning.rm, filters=True)
    add("pages", nargs="*", metavar="URL")
    add("--dry-run", action="store_true", help="list the pages, and delete nothing")
    add = command(cleaning.clear)
    add("--dry-run", action="store_true", help="count the pages, and delete nothing")
    add("-y", "--yes", action="store_true", help="don't ask first")
    add = command(cleaning.prune)
    add("--recompress", action="store_true", help="also make the pages smaller, which is slow")
    add = command(cleaning.verify, filters=True)
    add("--repair", action="store_true", help="remove what is damaged")
    command(transfer.copy, filters=True)("target", metavar="URL", help="as in HTTPCACHE_URL")
    add = command(transfer.export, filters=True, dated=True)
    add("file", type=Path, metavar="FILE.warc.gz")
    add("--all-versions", action="store_true", help="write earlier versions too")
    command(transfer.import_, filters=True)("paths", nargs="+", type=Path, metavar="PATH")


def run_subcommand(settings: Settings, opts: argparse.Namespace) -> int:
    """Return the exit code."""
    writes = opts.work in (cleaning.rm, cleaning.clear, cleaning.prune, transfer.import_)
    writes = (writes and not vars(opts).get("dry_run")) or vars(opts).get("repair", False)
    return exit_code_with_state(
        settings,
        lambda: asyncio.run(_run(settings, opts)),
        writes=writes,
        is_verdict=opts.work is cleaning.verify,
    )


async def _run(settings: Settings, opts: argparse.Namespace) -> int:
    if getattr(opts, "as_of", None) is not None:
        read_when(settings, opts.as_of, "--as-of")
        settings.set("HTTPCACHE_AS_OF", opts.as_of, "cmdline")
    project = ProjectCache(settings, opts.spider)
    async with open_catalog(
        project,
        as_of=project.rules.as_of if "as_of" in opts else None,
        create=opts.work is transfer.import_,
        even_damaged=opts.work is cleaning.verify,
    ) as catalog:
        if not catalog.exists:
            say(f"There is no cache at {catalog.store.name}.")
        context = Context(catalog, opts)
        try:
            return int(await opts.work(context))
        finally:
            context.status.clear()
