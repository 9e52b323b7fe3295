"""A request as a person describes it, and as the cache would receive it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from scrapy import Request
from scrapy.utils.url import url_is_from_any_domain
from w3lib.http import basic_auth_header

from crawlproj.cache.keys.traits import cookie_identity
from crawlproj.cache.project import ProjectCache
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import has_addon
from crawlproj.utils.text import redact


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
