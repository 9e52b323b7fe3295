"""The stored copies of a URL, and whose each is."""

from typing import NamedTuple

from crawlproj.cache.entry import Info
from crawlproj.cache.exchanges.codec import decode_row, key_of
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.pruning import last_runs
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.page import entries_at
from crawlproj.cache.query.question import Question
from crawlproj.utils.settings import named_run


class CopyListing(NamedTuple):
    info: Info
    runs: dict[str, str]  # The last runs that got it, by id, each with its spider.
    is_plain: bool  # Whether it answers a GET with no session, credentials or headers.


async def copies_of(catalog: Catalog, url: str, key: str | None) -> list[CopyListing]:
    """Newest first. With a date or a run's number, the last runs are those by then."""
    if not (infos := await entries_at(catalog, Question(url, key=key))):
        return []
    takers: dict[bytes, dict[str, str]] = {info.key: {} for info in infos}
    log, named = Log(catalog.store), named_run(catalog.project.settings)
    runs = await log.recordings(catalog.project.spider)
    runs = [run for run in runs if run.first.run == named] or last_runs(
        run for run in runs if catalog.as_of is None or run.ended <= catalog.as_of
    )
    for part in (part for run in runs for part in run.parts if part.may_have(infos[0].url)):
        async for rows in log.chunks(part):
            for row in rows:
                if key_of(row) in takers and decode_row(row, part).is_delivered:
                    takers[key_of(row)][part.run] = part.spider
    return [CopyListing(i, takers[i.key], catalog.project.keys.is_plain(i.ref)) for i in infos]
