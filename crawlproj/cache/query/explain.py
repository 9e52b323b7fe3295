"""Says what a crawl would do with one page."""

import time
import warnings
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from crawlproj.cache import legacy, policy
from crawlproj.cache.entry import Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.evidence import evidence_of
from crawlproj.cache.exchanges.codec import decode_row, key_of
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.pruning import last_runs
from crawlproj.cache.finder import FAILURE, Finder, Found, why_missing
from crawlproj.cache.judge import Judge
from crawlproj.cache.keys.traits import SESSION
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.page import find_page, is_session, page_beside
from crawlproj.cache.query.question import Question, request_for
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.utils.settings import with_tolerant_loader
from crawlproj.utils.text import redact


class Explanation(NamedTuple):
    url: str
    decision: policy.Decision
    rules: policy.Rules
    found: Found | None = None


async def explain_page(catalog: Catalog, question: Question) -> Explanation:
    try:
        stored = await find_page(catalog, question)
        is_live = not catalog.project.rules.offline
        if is_live and stored and stored.entry and stored.entry.no_reuse == FAILURE:
            stored = await page_beside(catalog, stored.ref, stored.entry) or stored
        return await _explain(catalog, question, stored)
    except CacheDamaged as error:
        decision = policy.Decision("miss", f"the stored copy is damaged ({error})")
        return Explanation(redact(question.url), decision, catalog.project.rules)


async def _explain(catalog: Catalog, question: Question, stored: Found | None) -> Explanation:
    takers = await _takers(catalog, stored.ref) if stored else {}
    project = _with_spider_settings(catalog.project, set(takers))
    request, scrapy_policy = request_for(project, question), ScrapyPolicy(project.settings)
    address, rules = project.keys.address(request), project.rules
    finder = Finder.of(project.keys, catalog.storage, offline=rules.offline)

    def miss(rule: str) -> Explanation:
        return Explanation(address.url, policy.Decision("miss", rule), rules)

    if not project.settings.getbool("HTTPCACHE_ENABLED"):
        return miss("HTTPCACHE_ENABLED")
    if not scrapy_policy.wants_request(request):
        return miss("HTTPCACHE_POLICY")
    is_by_body = question.body is not None and not question.headers
    if stored and (question.key or is_by_body or not project.has_true_keys):
        found = stored
    elif not (found := await finder.own(request, address)).entry or rules.offline:
        cause, found = found.cause, await finder.latest(found, address)
        if not found.entry and cause == "vary" and not rules.offline:
            return miss(policy.not_reused(cause).rule)
        if not found.entry:  # A crawl's session can't be typed, so the stored one is assumed.
            found = await finder.other_variant(request, address, is_session)
    if not found.entry:
        return miss(why_missing(found) if found.differences else "the page is not stored")
    session = {n: v for n, v in (found.entry.traits or {}).items() if n in SESSION}
    judge = Judge(rules, scrapy_policy, partial(evidence_of, catalog.storage))
    if any(takers.values()):
        request.meta["is_start_request"] = True
    decision, _ = await judge.decide(finder, request, found, asked=time.time(), session=session)
    return Explanation(address.url, decision, rules, found)


async def _takers(catalog: Catalog, page: Ref) -> dict[str, bool]:
    """The spiders whose last runs got the page, and whether it was a start page of each."""
    takers: dict[str, bool] = defaultdict(bool)
    for record in await catalog.store.records([page.key]):
        takers[legacy.spider_of(record)] |= legacy.call_of(record).is_start
    log = Log(catalog.store)
    for part in (part for run in last_runs(await log.recordings()) for part in run.parts):
        if part.may_have(page.url):
            async for rows in log.chunks(part):
                for row in rows:
                    if key_of(row) == page.key:
                        takers[part.spider] |= decode_row(row, part).call.is_start
    return takers


def _with_spider_settings(project: ProjectCache, spiders: set[str]) -> ProjectCache:
    """If one spider has taken the page, its own settings apply."""
    if project.spider or len(spiders) != 1:
        return project
    with suppress(Exception), warnings.catch_warnings(action="ignore"):  # It is gone, or broken.
        return ProjectCache(with_tolerant_loader(project.base_settings), spiders.pop())
    return project
