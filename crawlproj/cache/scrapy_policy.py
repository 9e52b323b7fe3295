"""Consults the class that HTTPCACHE_POLICY names. It can narrow our rules, never widen them."""

import re
import time
from email.utils import formatdate
from typing import Literal

from scrapy import Request
from scrapy.extensions.httpcache import DummyPolicy, RFC2616Policy, parse_cachecontrol
from scrapy.http import Headers, Response
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from crawlproj.cache.convert import to_response
from crawlproj.cache.entry import Entry
from crawlproj.cache.policy import Decision, expired
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import describe

# RFC 9110 §5.6.7
_HTTP_DATE = re.compile(
    rb"[A-Z][a-z]{2}, \d\d [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d GMT"
    rb"|[A-Z][a-z]{2,5}day, \d\d-[A-Z][a-z]{2}-\d\d \d\d:\d\d:\d\d GMT"
    rb"|[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4}",
    re.IGNORECASE,
)


class ScrapyPolicy:
    def __init__(self, settings: BaseSettings) -> None:
        try:
            cls = load_object(settings["HTTPCACHE_POLICY"])
        except (ImportError, NameError, ValueError) as error:
            raise SetupError(f"Can't load HTTPCACHE_POLICY: {describe(error)}") from None
        self._policy = cls(settings)
        self._is_default = cls is DummyPolicy
        self.follows_headers = isinstance(self._policy, RFC2616Policy)
        # DummyPolicy calls every copy valid, which would keep an outdated page for ever.
        self._judges_validity = (
            cls.is_cached_response_valid is not DummyPolicy.is_cached_response_valid
        )

    def wants_request(self, request: Request) -> bool:
        if not self._is_default:
            _join_cache_control(request.headers)
        return bool(self._policy.should_cache_request(request))

    def verdict(self, response: Response, request: Request) -> Literal["reuse", "replay", "drop"]:
        """A page that merely has no expiry or validator is kept for replay. A "no" is obeyed."""
        response = self._tidied(response)
        if self._policy.should_cache_response(response, request):
            return "reuse"
        is_stock = type(self._policy).should_cache_response is RFC2616Policy.should_cache_response
        return "replay" if is_stock and b"no-store" not in self._directives(response) else "drop"

    def review(self, decision: Decision, entry: Entry, request: Request) -> Decision:
        """Let the policy overrule a hit. It may add conditional headers to `request`."""
        if self._is_default or decision.action != "hit":
            return decision
        if self._policy.is_cached_response_fresh(self._stored(entry), request):
            return decision
        return expired(entry, "HTTPCACHE_POLICY")

    def is_still_valid(self, entry: Entry, response: Response, request: Request) -> bool:
        return self._judges_validity and bool(
            self._policy.is_cached_response_valid(self._stored(entry), response, request)
        )

    def allows_stale(self, entry: Entry, request: Request) -> bool:
        """False for `must-revalidate` and `no-cache`, if headers decide (RFC 9111 §4.2.4)."""
        if not self.follows_headers:
            return True
        return b"no-cache" not in self._directives(self._stored(entry)) and self.is_still_valid(
            entry, Response(entry.url, status=504), request
        )

    def _directives(self, response: Response) -> set[bytes]:
        found = parse_cachecontrol(response.headers.get(b"Cache-Control") or b"")
        return found.keys() - getattr(self._policy, "ignore_response_cache_controls", [])

    def _stored(self, entry: Entry) -> Response:
        response = self._tidied(to_response(entry))
        headers = response.headers
        headers.setdefault(b"Date", formatdate(entry.validated, usegmt=True))
        # The first value counts (RFC 9111 §5.1), and the time in our cache adds to it (§4.2.3).
        if (age := b",".join(headers.getlist(b"Age")).partition(b",")[0].strip()).isdigit():
            headers[b"Age"] = int(age[:18]) + max(0, int(time.time() - entry.validated))
        lines = set(headers.getlist(b"Expires"))
        if len(lines) > 1 or not all(map(_HTTP_DATE.fullmatch, lines)):
            headers[b"Expires"] = b"0"  # RFC 9111 §5.3. Scrapy's parser takes nearly anything.
        return response

    def _tidied(self, response: Response) -> Response:
        if not self._is_default and len(response.headers.getlist(b"Cache-Control")) > 1:
            response = response.copy()
            _join_cache_control(response.headers)
        return response


def _join_cache_control(headers: Headers) -> None:
    # RFC2616Policy reads the last line alone. One joined line means the same (RFC 9110 §5.3).
    if len(lines := headers.getlist(b"Cache-Control")) > 1:
        headers[b"Cache-Control"] = b", ".join(lines)
