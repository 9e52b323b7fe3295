"""Says what a crawl would do with one page."""

import time
from functools import partial
from typing import NamedTuple

from scrapy.spiderloader import get_spider_loader

from crawlproj.cache import policy
from crawlproj.cache.callback_records import is_start
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.evidence import evidence_of
from crawlproj.cache.finder import Finder, Found, why_missing
from crawlproj.cache.finish_records import spider_of
from crawlproj.cache.judge import Judge
from crawlproj.cache.keys.traits import AFTER, LOGIN
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.page import find_page, is_session
from crawlproj.cache.query.question import Question, request_for
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.utils.text import redact


class Explanation(NamedTuple):
    url: str
    decision: policy.Decision
    rules: policy.Rules
    found: Found | None = None


async def explain_page(catalog: Catalog, question: Question) -> Explanation:
    try:
        return await _explain(catalog, question, await find_page(catalog, question))
    except CacheDamaged as error:
        decision = policy.Decision("miss", f"the stored copy is damaged ({error})")
        return Explanation(redact(question.url), decision, catalog.project.rules)


async def _explain(catalog: Catalog, question: Question, stored: Found | None) -> Explanation:
    project = await _with_spider_settings(catalog, stored)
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
            found = await finder.nearest(request, address, is_session)
    if not found.entry:
        return miss(why_missing(found) if found.differences else "the page is not stored")
    session = {n: v for n, v in (found.entry.traits or {}).items() if n in (LOGIN, AFTER)}
    judge = Judge(rules, scrapy_policy, partial(evidence_of, catalog.storage))
    if any(map(is_start, await catalog.store.records([found.ref.key]))):
        request.meta["is_start_request"] = True
    decision, _ = await judge.decide(finder, request, found, asked=time.time(), session=session)
    return Explanation(address.url, decision, rules, found)


async def _with_spider_settings(catalog: Catalog, stored: Found | None) -> ProjectCache:
    """If one spider has taken the page, its own settings apply."""
    project = catalog.project
    if project.spider or not stored:
        return project
    names = {spider_of(record) for record in await catalog.store.records([stored.ref.key])}
    if len(names) != 1 or not names <= set(get_spider_loader(project.settings).list()):
        return project
    return ProjectCache(project.base_settings, names.pop())
