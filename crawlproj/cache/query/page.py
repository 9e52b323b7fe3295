"""Looks one page up, and says what a crawl would do with it."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from scrapy import Request
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.url import url_is_from_any_domain
from w3lib.http import basic_auth_header

from crawlproj.cache import policy
from crawlproj.cache.callback_records import is_start
from crawlproj.cache.entry import KEY_SIZE, Entry, Info, Ref, is_variant
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.evidence import evidence_of
from crawlproj.cache.finder import FAILURE, Finder, Found, why_missing
from crawlproj.cache.finish_records import spider_of
from crawlproj.cache.judge import Judge
from crawlproj.cache.keys.traits import AFTER, LOGIN, USER, cookie_identity
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import Filter
from crawlproj.cache.scrapy_policy import ScrapyPolicy
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import has_addon
from crawlproj.utils.text import redact

_HASH = re.compile(r"[~!]?[0-9a-f]{16,}( .*)?")


@dataclass(frozen=True)
class Question:
    """A request, as far as a person describes it."""

    url: str
    headers: Sequence[str] = ()
    method: str | None = None
    body: str | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)
    key: str | None = None  # The end of an entry's key, in hex, which chooses among the URL's.

    @property
    def is_bare(self) -> bool:
        return not (self.headers or self.meta) and self.body is None


class Explanation(NamedTuple):
    url: str
    decision: policy.Decision
    rules: policy.Rules
    found: Found | None = None


async def entries_at(catalog: Catalog, question: Question) -> list[Info]:
    """The URL's entries, newest first: its POSTs and its variants too."""
    if question.key and catalog.as_of is None and len(question.key) == 2 * KEY_SIZE:
        ref = Ref(bytes.fromhex(question.key), question.url)  # A whole key needs no scan.
        if infos := await catalog.store.starting_with(ref):
            return infos
    url = catalog.project.keys.address(request_for(catalog.project, question)).url
    chosen = Filter(method=question.method, key=question.key)
    return sorted([i async for i in catalog.at([url], chosen)], key=lambda info: -info.validated)


async def find_page(catalog: Catalog, question: Question) -> Found | None:
    """The entry for that request. A bare URL finds its newest good one, if it has no plain one."""
    project, request = catalog.project, request_for(catalog.project, question)
    if not question.key:
        finder = Finder.of(project.keys, catalog.storage, offline=True)
        address = project.keys.address(request)
        found = await finder.own(request, address)
        if catalog.as_of is not None:  # What a crawl as of then is given, even a failure.
            found = await finder.latest(found, address)
        if found.entry:
            return found
        if not question.is_bare and project.has_true_keys:
            is_vague = not question.headers and not question.meta
            found = await finder.nearest(request, address, _is_untold if is_vague else _is_session)
            return found if found.entry else None
    infos = await entries_at(catalog, question)
    for info in sorted(infos, key=lambda i: (not policy.is_lasting(i.status), i.method != "GET")):
        if entry := await catalog.storage.read(info.ref):
            return Found(info.ref, entry)
    if question.key and infos and catalog.as_of is None:  # A failure that has ended.
        [ended] = await catalog.storage.read_many([infos[0].ref])
        return Found(infos[0].ref, ended) if isinstance(ended, Entry) else None
    return None


async def quick_copy(catalog: Catalog, url: str) -> Entry | None:
    """A good answer to a GET of `url`, if one can be found without a scan."""
    keys = catalog.project.keys
    try:
        address = keys.address(request := request_for(catalog.project, Question(url)))
    except (SetupError, ValueError):
        return None
    finder = Finder.of(keys, catalog.storage, offline=True)
    found = await finder.own(request, address)
    entry = found.entry or (await finder.nearest(request, address, _is_untold)).entry
    return entry if entry and entry.status == 200 else None


async def failure_beside(catalog: Catalog, question: Question) -> Info | None:
    """The entry that holds the failures which the spider was given in place of the page."""
    ref = catalog.project.keys.address(request_for(catalog.project, question)).variant(FAILURE)
    return next(iter(await catalog.store.starting_with(ref)), None)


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
            found = await finder.nearest(request, address, _is_session)
    if not found.entry:
        return miss(why_missing(found) if found.differences else "the page is not stored")
    session = {n: v for n, v in (found.entry.traits or {}).items() if n in (LOGIN, AFTER)}
    judge = Judge(rules, scrapy_policy, partial(evidence_of, catalog.storage))
    if any(map(is_start, await catalog.store.records([found.ref.key]))):
        request.meta["is_start_request"] = True
    decision, _ = await judge.decide(finder, request, found, asked=time.time(), session=session)
    return Explanation(address.url, decision, rules, found)


def request_for(project: ProjectCache, question: Question) -> Request:
    """The request as the project's middlewares would hand it to the cache."""
    settings, url, body = project.settings, question.url, question.body
    try:
        request = Request(
            url,
            method=question.method or ("GET" if body is None else "POST"),
            headers=[tuple(map(str.strip, line.split(":", 1))) for line in question.headers],  # type: ignore[misc]
            body=body,
            meta=dict(question.meta),
        )
    except ValueError:
        given = " ".join([redact(url), *(line.partition(":")[0] for line in question.headers)])
        raise SetupError(f"Give a whole URL, and headers as 'Name: value'. Got: {given}") from None
    if body:
        kind = "json" if body.startswith(("{", "[")) else "x-www-form-urlencoded"
        request.headers.setdefault("Content-Type", f"application/{kind}")
    project.keys.traits.note_arrival(request)
    defaults = settings.getdict("DEFAULT_REQUEST_HEADERS") | {"User-Agent": settings["USER_AGENT"]}
    user, password, domain = (settings[f"HTTPAUTH_{name}"] for name in ("USER", "PASS", "DOMAIN"))
    if (user or password) and (not domain or url_is_from_any_domain(url, [domain])):
        defaults["Authorization"] = basic_auth_header(user, password)
    for name, value in defaults.items():
        if value is not None:
            request.headers.setdefault(name, value)
    project.keys.traits.note_changes(request)
    in_project = has_addon(settings, "crawlproj.addon.ProjectAddon")
    if in_project and settings.getbool("COOKIES_ENABLED") and b"Cookie" in request.headers:
        request.meta.setdefault(
            "cache_identity", cookie_identity(request.headers.getlist(b"Cookie"))
        )
    return request


async def variant_of(catalog: Catalog, info: Info) -> str | None:
    """None for a plain GET, whose entry need not be read."""
    if info.method == "GET" and not is_variant(info.key):
        return None
    if (entry := await catalog.entry(info)) is None:
        return "a failure that has ended"
    return describe_variant(entry) if isinstance(entry, Entry) else "damaged"


def describe_variant(entry: Entry) -> str:
    """What tells `entry` from the others of its URL, with no secret."""
    traits = {name: value for name, value in entry.vary.items() if value} | (entry.traits or {})
    parts = [f"body #{entry.request_body_hash[:6]}"] if entry.request_body_hash else []
    for name, value in sorted(traits.items()):
        is_readable = value == "true" or value.startswith("=") or not _HASH.fullmatch(value)
        shown = value.removeprefix("=")[:40] if is_readable else f"#{value.lstrip('~!')[:6]}"
        parts.append(f"{name.rpartition(':')[2]}: {shown}")
    return ", ".join([*parts, *["replay only"] * bool(entry.no_reuse)])


def _is_session(ref: object, trait: str, stored: str, mine: str) -> bool:
    return trait in (LOGIN, AFTER)


def _is_untold(ref: object, trait: str, stored: str, mine: str) -> bool:
    return trait not in USER


async def url_of_entry(catalog: Catalog, key: str | None) -> str:
    if not key:
        raise SetupError("Give a URL, or --entry with an id that `cache ls` shows.")
    if not (info := await anext(catalog.scan(Filter(key=key)), None)):
        raise SetupError(f"There is no entry {key} in the cache at {catalog.store.name}")
    return info.url


async def _with_spider_settings(catalog: Catalog, stored: Found | None) -> ProjectCache:
    """If one spider has taken the page, its own settings apply."""
    project = catalog.project
    if project.spider or not stored:
        return project
    names = {spider_of(record) for record in await catalog.store.records([stored.ref.key])}
    if len(names) != 1 or not names <= set(get_spider_loader(project.settings).list()):
        return project
    return ProjectCache(project.base_settings, names.pop())
