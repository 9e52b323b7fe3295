"""Looks one page up, and says what a crawl would do with it."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from scrapy import Request
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.url import url_is_from_any_domain
from w3lib.http import basic_auth_header

from crawlproj.cache import convert, policy
from crawlproj.cache.entry import Entry
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.keys import cookie_identity
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import redact


class Explanation(NamedTuple):
    url: str
    decision: policy.Decision
    rules: policy.Rules
    entry: Entry | None = None


async def find_page(catalog: Catalog, url: str, headers: Sequence[str] = ()) -> Entry | None:
    """The entry for that request or else the URL's newest, such as a POST's or another user's."""
    ref = catalog.project.keys.ref(request_for(catalog.project, url, headers))
    if entry := await catalog.storage.read(ref):
        return entry
    others = [info async for info in catalog.at([ref.url])]
    newest = max(others, key=lambda info: info.validated, default=None)
    return await catalog.storage.read(newest.ref) if newest else None


async def explain_page(catalog: Catalog, url: str, headers: Sequence[str] = ()) -> Explanation:
    project = await _with_spider_settings(catalog, url, headers)
    request, scrapy_policy = request_for(project, url, headers), ScrapyPolicy(project.settings)
    ref, rules, now = project.keys.ref(request), project.rules, time.time()

    def miss(rule: str) -> Explanation:
        return Explanation(ref.url, policy.Decision("miss", rule), rules)

    if not project.settings.getbool("HTTPCACHE_ENABLED"):
        return miss("HTTPCACHE_ENABLED")
    if not scrapy_policy.wants_request(request):
        return miss("HTTPCACHE_POLICY")
    try:
        entry = await catalog.storage.read(ref)
    except CacheDamaged as error:
        return miss(f"the stored copy is damaged ({error})")
    decision = policy.decide(
        rules,
        entry,
        now=now,
        vary=convert.vary_of(request, entry.vary, ref.key) if entry else {},
        refresh_since=now if rules.refresh else None,
    )
    return Explanation(ref.url, scrapy_policy.review(decision, entry, request), rules, entry)


def request_for(project: ProjectCache, url: str, headers: Sequence[str]) -> Request:
    """The request as the project's middlewares would hand it to the cache."""
    settings = project.settings
    try:
        request = Request(url, headers=[tuple(map(str.strip, h.split(":", 1))) for h in headers])  # type: ignore[misc]
    except ValueError:
        given = " ".join([redact(url), *(header.partition(":")[0] for header in headers)])
        raise SetupError(f"Give a whole URL, and headers as 'Name: value'. Got: {given}") from None
    defaults = settings.getdict("DEFAULT_REQUEST_HEADERS") | {"User-Agent": settings["USER_AGENT"]}
    user, password, domain = (settings[f"HTTPAUTH_{name}"] for name in ("USER", "PASS", "DOMAIN"))
    if (user or password) and (not domain or url_is_from_any_domain(url, [domain])):
        defaults["Authorization"] = basic_auth_header(user, password)
    for name, value in defaults.items():
        if value is not None:
            request.headers.setdefault(name, value)
    in_project = "crawlproj.addon.ProjectAddon" in settings.getdict("ADDONS")
    if in_project and settings.getbool("COOKIES_ENABLED") and b"Cookie" in request.headers:
        request.meta["cache_identity"] = cookie_identity(request.headers.getlist(b"Cookie"))
    return request


async def _with_spider_settings(catalog: Catalog, url: str, headers: Sequence[str]) -> ProjectCache:
    """If one spider has taken the page, its own settings apply."""
    project = catalog.project
    ref = project.keys.ref(request_for(project, url, headers))
    names = {record.spider for record in await catalog.store.records([ref.key])}
    if project.spider or len(names) != 1:
        return project
    known = get_spider_loader(project.settings).list()
    return ProjectCache(project.base_settings, names.pop()) if names <= set(known) else project
