"""Rotates requests over PROXIES, and rests a proxy that fails."""

import logging
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

from scrapy import Request, exceptions
from scrapy.crawler import Crawler
from scrapy.http import Response
from twisted.internet.error import ConnectError
from w3lib.http import basic_auth_header

from crawlproj.politeness.hosts import hosts_of
from crawlproj.utils.errors import SetupError
from crawlproj.utils.scrapy_internals import has_environment_proxy, tunnel_error
from crawlproj.utils.text import describe

logger = logging.getLogger(__name__)

_REST_SECS, _LONGEST_REST_SECS = 30, 600
_ALL_RESTING_PAUSE_SECS = 1
_TRIES, _FAILED = "_proxy_tries", "_proxy_failed"
# These may be the site's own, so they count only in a row and while another proxy gets through.
_SUSPECT_STATUSES, _BAD_ANSWERS = (403, 502, 503, 504), 3
_FAILURES = (
    exceptions.CannotResolveHostError,
    exceptions.DownloadConnectionRefusedError,
    exceptions.DownloadFailedError,
    exceptions.DownloadTimeoutError,
    ConnectError,
    OSError,
    tunnel_error(),
)


@dataclass
class Proxy:
    url: str  # Without credentials.
    authorization: bytes | None
    last_used: float = 0
    rests_until: float = 0
    failures: int = 0
    bad_answers: int = 0


class ProxyMiddleware:
    """Stands past the throttle, so that more proxies never mean more requests to a host."""

    def __init__(self, crawler: Crawler) -> None:
        urls = [str(url).strip() for url in crawler.settings.getlist("PROXIES")]
        encoding = crawler.settings["HTTPPROXY_AUTH_ENCODING"]
        self._proxies = [_parse(url, n, encoding) for n, url in enumerate(urls, 1) if url]
        if not self._proxies:
            raise exceptions.NotConfigured
        self._stats, self._hosts = crawler.stats, hosts_of(crawler)
        self._may_retry = crawler.settings.getbool("RETRY_ENABLED")
        self._in_use: WeakKeyDictionary[Request, Proxy] = WeakKeyDictionary()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_request(self, request: Request) -> None:
        if request.meta.get("proxy") and not has_environment_proxy(request):  # The spider's stands.
            return
        now = self._hosts.now()
        failed = request.meta.pop(_FAILED, None)
        proxy = min(
            self._proxies, key=lambda p: (p.rests_until > now, p.url == failed, p.last_used)
        )
        proxy.last_used = now
        self._in_use[request] = proxy
        request.meta["proxy"] = proxy.url
        request.headers.pop(b"Proxy-Authorization", None)
        if proxy.authorization:
            request.headers[b"Proxy-Authorization"] = proxy.authorization

    def process_response(self, request: Request, response: Response) -> Response | Request:
        if not (proxy := self._release(request)):
            return response
        if response.status == 407:
            return self._try_another(request, proxy, "HTTP 407, wrong credentials") or response
        if response.status in _SUSPECT_STATUSES:
            request.meta[_FAILED] = proxy.url
            proxy.bad_answers += 1
            if proxy.bad_answers >= _BAD_ANSWERS and any(not p.bad_answers for p in self._proxies):
                self._rest(proxy, f"HTTP {response.status}, again and again")
        else:
            proxy.failures = proxy.bad_answers = proxy.rests_until = 0
        return response

    def process_exception(self, request: Request, exception: Exception) -> Request | None:
        proxy = self._release(request)
        if proxy and isinstance(exception, _FAILURES):
            return self._try_another(request, proxy, describe(exception))
        return None

    def _release(self, request: Request) -> Proxy | None:
        # A retry or redirect copies the request, and may be queued on disk or in Redis.
        if proxy := self._in_use.pop(request, None):
            request.meta.pop("proxy", None)
            request.headers.pop(b"Proxy-Authorization", None)
        return proxy

    def _rest(self, proxy: Proxy, cause: str) -> None:
        now = self._hosts.now()
        if proxy.rests_until <= now:
            rest = min(_REST_SECS * 2**proxy.failures, _LONGEST_REST_SECS)
            proxy.failures, proxy.rests_until = proxy.failures + 1, now + rest
            self._stats.inc_value("proxies/rested")
            logger.warning("The proxy %s failed (%s). It rests for %d s.", proxy.url, cause, rest)

    def _try_another(self, request: Request, proxy: Proxy, cause: str) -> Request | None:
        self._rest(proxy, cause)
        if all(other.rests_until > self._hosts.now() for other in self._proxies):
            self._hosts.hold(self._hosts.of(request), _ALL_RESTING_PAUSE_SECS)
        # The site may be the one at fault, so these tries are bounded. RETRY_TIMES comes after.
        tries = request.meta.get(_TRIES, 0) + 1
        if tries > len(self._proxies) or not self._may_retry or request.meta.get("dont_retry"):
            return None
        return request.replace(dont_filter=True, meta=request.meta | {_TRIES: tries})


def _parse(url: str, number: int, encoding: str) -> Proxy:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError
        if parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        authorization = basic_auth_header(user, password, encoding) if user else None
    except ValueError:
        raise SetupError(
            # By its number: a comma in a password splits the URL, and the halves can't be redacted.
            f"PROXIES: entry {number} is not a proxy URL. Write "
            "http://USER:PASSWORD@HOST:PORT, with the password %-escaped."
        ) from None
    return Proxy(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", authorization)
