"""A run's requests, and the way to one of them."""

from collections.abc import AsyncIterator
from typing import Any

from crawlproj.browse.visit import NotFound, Screen, Visit
from crawlproj.cache.exchanges.records import Exchange
from crawlproj.cache.query.requests import Requests
from crawlproj.cache.query.search import pattern_for_url
from crawlproj.run.record.runs import Run

_LISTED = 50
_OUTCOMES = {
    "downloaded": "downloaded",
    "cached": "from the cache",
    "stale": "an expired copy",
    "failed": "failed",
    "unstored": "not stored",
    "retried": "tried again",
    "rebuilt": "built anew",
}
_TROUBLE = "trouble"


async def requests(visit: Visit) -> Screen:
    run = visit.run()
    all_of_them = await requests_of(visit, run)
    url, outcome = pattern_for_url(visit.text("url").strip()), visit.text("outcome")
    callback = visit.text("callback").strip()

    async def chosen() -> AsyncIterator[Exchange]:
        async for each in all_of_them:
            is_so = outcome in ("", each.outcome) or (outcome == _TROUBLE and _is_trouble(each))
            if is_so and url.search(each.url) and callback in each.call.label:
                yield each

    async def listing() -> dict[str, Any]:
        shown, paging = await _part_of(visit, chosen())
        parents = await all_of_them.named({each.parent.exchange for each in shown} - {""})
        return {"exchanges": shown, "parents": parents, "paging": paging}

    choices = {"": "Anything", _TROUBLE: "any trouble", **_OUTCOMES}
    values = {"run": run, "total": all_of_them.total, "listing": listing}
    return Screen("requests.html", values | {"outcomes": _OUTCOMES, "choices": choices})


async def request(visit: Visit) -> Screen:
    run, name = visit.run(), visit.text("exchange")
    all_of_them = await requests_of(visit, run)
    if not (way := await all_of_them.way_to(name)):
        raise NotFound(f"Run {run.number} has no such request.")
    children, paging = await _part_of(visit, all_of_them.children_of(name))
    values = {"run": run, "way": way, "children": children, "paging": paging}
    return Screen("request.html", values | {"outcomes": _OUTCOMES})


async def requests_of(visit: Visit, run: Run) -> Requests:
    if not (found := await Requests.of_run(await visit.catalog(), run.spider, run.crawl)):
        raise NotFound(
            f"The cache has no requests of run {run.number}. It made none, an earlier release ran "
            "it, the cache was off, or they have been pruned."
        )
    return found


async def _part_of(
    visit: Visit, exchanges: AsyncIterator[Exchange]
) -> tuple[list[Exchange], tuple[int, int, bool]]:
    """It reads no further than it must."""
    offset, seen, shown = visit.number("offset"), 0, []
    async for exchange in exchanges:
        seen += 1
        if seen > offset + _LISTED:
            break
        if seen > offset:
            shown.append(exchange)
    return shown, (offset, _LISTED, seen > offset + _LISTED)


def _is_trouble(exchange: Exchange) -> bool:
    is_amiss = exchange.outcome in ("stale", "failed", "retried")
    return is_amiss or exchange.is_refusal or exchange.response.get("status", 0) >= 400
