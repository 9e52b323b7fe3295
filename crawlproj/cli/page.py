"""`cache show` and `cache explain`."""

import json
import math
import sys
from typing import Any

from scrapy import Request
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.url import url_is_from_any_domain
from w3lib.http import basic_auth_header

from crawlproj.cache import convert, policy
from crawlproj.cache.entry import Entry, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.cli.context import Context
from crawlproj.cli.output import print_fields, print_result, timestamp
from crawlproj.middlewares import cookie_identity
from crawlproj.parsing import charset
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import duration, printable, redact

_ACTIONS = {
    "hit": "hit: the page is served from the cache",
    "revalidate": "revalidation: the site is asked whether the page has changed",
    "miss": "miss: the page is downloaded",
}


async def show(context: Context) -> int:
    """Show a page's status, headers, age and text"""
    entry = await _find(context)
    if context.opts.raw:
        sys.stdout.buffer.write(entry.body)
        return 0
    text, age = None, context.filter.now - entry.validated
    if entry.kind != "binary":
        text = charset.decode(entry.body, entry.header("Content-Type") or "")
    fields: dict[str, Any] = {
        "url": entry.url,
        "method": entry.method,
        "status": entry.status,
        "stored": timestamp(entry.stored),
        "validated": timestamp(entry.validated),
    }
    expired = context.filter.is_expired(entry)
    if context.opts.json:
        more = {"age_secs": round(age, 3), "expired": expired, "headers": entry.headers}
        print(json.dumps(fields | more | {"text": text}))
        return 0
    print_fields(fields | {"age": f"{duration(age)} ({'expired' if expired else 'fresh'})"})
    print("", *(printable(f"{name}: {value}") for name, value in entry.headers), "", sep="\n")
    if text is None:
        print(f"({len(entry.body):,} bytes that are not text. --raw gives them.)")
    else:
        print(printable(text.replace("\r\n", "\n"), keep="\n\t"))
    return 0


async def explain(context: Context) -> int:
    """Say what a crawl would do for a URL, and which rule decides"""
    project = await _with_spider_settings(context)
    request = request_for(project, context.opts.page, context.opts.header)
    entry, decision = await _decide(context, project, request)
    result: dict[str, Any] = {"url": redact(request.url), "action": decision.action}
    result |= {"rule": decision.rule, "age_secs": None, "lifetime_secs": None}
    verdict = _ACTIONS[decision.action]
    if project.rules.offline and decision.action == "miss":
        verdict = "miss: the page is lost, since HTTPCACHE_IGNORE_MISSING is on"
    lines = [verdict, f"Decided by: {decision.rule}"]
    if entry:
        age, (seconds, _) = (
            context.filter.now - entry.validated,
            policy.lifetime(project.rules, entry.url),
        )
        lasting = "ever" if seconds == math.inf else duration(seconds)
        result |= {
            "age_secs": round(age, 3),
            "lifetime_secs": seconds if lasting != "ever" else None,
        }
        lines.append(f"The stored copy is {duration(age)} old, and copies are fresh for {lasting}.")
    if decision.fallback:
        lines.append("If the site fails, the stored copy is served as stale.")
    print_result(result, context.opts.json, "\n".join(lines))
    return 0


def request_for(project: ProjectCache, url: str, headers: list[str]) -> Request:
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


async def _decide(
    context: Context, project: ProjectCache, request: Request
) -> tuple[Entry | None, policy.Decision]:
    scrapy_policy, ref, now = (
        ScrapyPolicy(project.settings),
        project.keys.ref(request),
        context.filter.now,
    )
    if not project.settings.getbool("HTTPCACHE_ENABLED"):
        return None, policy.Decision("miss", "HTTPCACHE_ENABLED")
    if not scrapy_policy.wants_request(request):
        return None, policy.Decision("miss", "HTTPCACHE_POLICY")
    try:
        entry = await context.storage.read(ref)
    except CacheDamaged as error:
        return None, policy.Decision("miss", f"the stored copy is damaged ({error})")
    decision = policy.decide(
        project.rules,
        entry,
        now=now,
        vary=convert.vary_of(request, entry.vary, ref.key) if entry else {},
        refresh_since=now if project.rules.refresh else None,
    )
    return entry, scrapy_policy.review(decision, entry, request)


async def _with_spider_settings(context: Context) -> ProjectCache:
    """If one spider has taken the page, its own settings apply."""
    project = context.project
    ref = project.keys.ref(request_for(project, context.opts.page, context.opts.header))
    names = {record.spider for record in await context.store.records([ref.key])}
    loader = get_spider_loader(project.settings)
    if context.opts.spider or len(names) != 1 or not names <= set(loader.list()):
        return project
    return ProjectCache(project.base_settings, loader.load(names.pop()))


async def _find(context: Context) -> Entry:
    ref = context.project.keys.ref(
        request_for(context.project, context.opts.page, context.opts.header)
    )
    entry = await context.storage.read(ref)
    if entry is None:  # It may be stored for a POST, or for another cookie jar.
        latest: tuple[float, Ref] | None = None
        async for info in context.chosen():
            if info.url == ref.url and (not latest or info.validated > latest[0]):
                latest = info.validated, info.ref
        entry = await context.storage.read(latest[1]) if latest else None
    if entry is None:
        raise SetupError(f"{ref.url} is not in the cache at {context.store.name}")
    return entry
