"""Consults the class that HTTPCACHE_POLICY names. It can narrow our rules, never widen them."""

from email.utils import formatdate

from scrapy import Request
from scrapy.extensions.httpcache import DummyPolicy, RFC2616Policy
from scrapy.http import Headers, Response
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from crawlproj.cache.convert import to_response
from crawlproj.cache.entry import Entry
from crawlproj.cache.policy import Decision, expired
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import describe


class ScrapyPolicy:
    def __init__(self, settings: BaseSettings) -> None:
        try:
            cls = load_object(settings["HTTPCACHE_POLICY"])
        except (ImportError, NameError, ValueError) as error:
            raise SetupError(f"Can't load HTTPCACHE_POLICY: {describe(error)}") from None
        self._policy = cls(settings)
        self._is_default = cls is DummyPolicy
        self._offline = settings.getbool("HTTPCACHE_IGNORE_MISSING")
        # DummyPolicy calls every copy valid, which would keep an outdated page for ever.
        self._judges_validity = (
            cls.is_cached_response_valid is not DummyPolicy.is_cached_response_valid
        )

    def wants_request(self, request: Request) -> bool:
        if not self._is_default:
            _join_cache_control(request.headers)
        return bool(self._policy.should_cache_request(request))

    def wants_response(self, response: Response, request: Request) -> bool:
        return bool(self._policy.should_cache_response(self._joined(response), request))

    def review(self, decision: Decision, entry: Entry | None, request: Request) -> Decision:
        """Let the policy overrule a hit. It may add conditional headers to `request`."""
        if self._is_default or self._offline or not entry or decision.action != "hit":
            return decision
        if self._policy.is_cached_response_fresh(self._stored(entry), request):
            return decision
        return expired(entry, "HTTPCACHE_POLICY")

    def is_still_valid(self, entry: Entry, response: Response, request: Request) -> bool:
        return self._judges_validity and bool(
            self._policy.is_cached_response_valid(self._stored(entry), response, request)
        )

    def allows_stale(self, entry: Entry, request: Request) -> bool:
        """False for `must-revalidate` under header-driven caching (RFC 9111 §5.2.2.2)."""
        if not isinstance(self._policy, RFC2616Policy):
            return True
        return self.is_still_valid(entry, Response(entry.url, status=504), request)

    def _stored(self, entry: Entry) -> Response:
        response = self._joined(to_response(entry))
        response.headers.setdefault(b"Date", formatdate(entry.validated, usegmt=True))
        return response

    def _joined(self, response: Response) -> Response:
        if not self._is_default and len(response.headers.getlist(b"Cache-Control")) > 1:
            response = response.copy()
            _join_cache_control(response.headers)
        return response


def _join_cache_control(headers: Headers) -> None:
    # RFC2616Policy reads the last line alone. One joined line means the same (RFC 9110 §5.3).
    if len(lines := headers.getlist(b"Cache-Control")) > 1:
        headers[b"Cache-Control"] = b", ".join(lines)
