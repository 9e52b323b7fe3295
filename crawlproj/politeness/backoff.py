"""Pauses a host that says we are too fast, and slows it afterwards."""

import logging
import time
from dataclasses import dataclass
from typing import Self

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.extensions.httpcache import rfc1123_to_epoch
from scrapy.http import Response

from crawlproj.politeness.hosts import Host, hosts_of
from crawlproj.utils.settings import read_number
from crawlproj.utils.text import duration

logger = logging.getLogger(__name__)

_FIRST_PAUSE = 1
_LONGEST_PAUSE = 60
_SLOWEST, _LEAST_SLOW = 60, 0.2
_WAITED = "_backoff_secs"
_MOST_SLOWDOWNS, _ANSWERS_TO_SPEED_UP = 5, 3


@dataclass
class Refusals:
    """A host's refusals since it last answered."""

    waited: float = 0
    paused_until: float = 0


@dataclass
class Strain:
    """A host that has lately answered 503 and named no time. It may be busy, or be down."""

    slowdowns: int = 0  # Since it last answered.
    answers: int = 0  # Since its pace last changed.
    until: float = 0


class BackoffMiddleware:
    def __init__(self, crawler: Crawler) -> None:
        self._stats, self._hosts = crawler.stats, hosts_of(crawler)
        self._budget = read_number(crawler.settings, "BACKOFF_MAX_SECS", 600)
        self._refusals: dict[Host, Refusals] = {}
        self._strains: dict[Host, Strain] = {}
        settings = crawler.settings
        codes = settings.getlist("RETRY_HTTP_CODES") * settings.getbool("RETRY_ENABLED")
        self._retried = set(map(int, codes))

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        if "cached" in response.flags:  # A replayed refusal says nothing about the host now.
            return response
        asked = retry_after(response, time.time()) if response.status in (429, 503) else None
        if response.status != 429 and asked is None:
            if response.status == 503:
                self._slow_down(self._hosts.of(request))
            elif self._refusals or self._strains:
                self._answered(self._hosts.of(request))
            return response
        host = self._hosts.of(request)
        refusals = self._refusals.setdefault(host, Refusals())
        # A page that is always refused runs out of time even if the host answers other pages.
        waited = request.meta.get(_WAITED, 0)
        pause = self._pause(host, refusals, asked, waited, response.status)
        if host.given_up or waited + pause > self._budget:
            request.meta["dont_retry"] = True
        if request.meta.get("dont_retry") or response.status not in self._retried:
            return response
        self._stats.inc_value("backoff/retries")
        return request.replace(dont_filter=True, meta=request.meta | {_WAITED: waited + pause})

    def _answered(self, host: Host) -> None:
        # An answer during the pause is to a request that was sent before it.
        if host in self._refusals and self._hosts.now() >= self._refusals[host].paused_until:
            del self._refusals[host]
        if (strain := self._strains.get(host)) and self._hosts.now() >= strain.until:
            strain.slowdowns, strain.answers = 0, strain.answers + 1
            if strain.answers >= _ANSWERS_TO_SPEED_UP:
                strain.answers, is_over = 0, host.slow <= max(_LEAST_SLOW, host.delay)
                self._hosts.speed_up(host, 0 if is_over else host.slow / 2)
                if is_over:
                    del self._strains[host]

    def _slow_down(self, host: Host) -> None:
        """Double the gap. RETRY_TIMES limits the tries, as one page may be the cause."""
        strain, now = self._strains.setdefault(host, Strain()), self._hosts.now()
        if now < strain.until:  # Requests sent together are refused together.
            return
        strain.slowdowns, strain.answers = strain.slowdowns + 1, 0
        if strain.slowdowns <= _MOST_SLOWDOWNS:
            slow = min(max(2 * host.gap(now), _LEAST_SLOW), _SLOWEST)
            strain.until = now + slow
            self._hosts.hold(host, slow, slow)
        elif host.slow:  # It is down, and a slower pace would only draw the crawl out.
            self._hosts.speed_up(host, 0)

    def _pause(
        self, host: Host, refusals: Refusals, asked: float | None, waited: float, status: int
    ) -> float:
        now = self._hosts.now()
        left = max(0, refusals.paused_until - now)
        if left and (asked or 0) <= left + 1:  # Requests sent together are refused together.
            refusals.paused_until = now + max(left, asked or 0)
            self._hosts.hold(host, refusals.paused_until - now)
            return left
        doubled = min(max(refusals.waited, waited) + _FIRST_PAUSE, _LONGEST_PAUSE)
        pause = doubled if asked is None else max(asked, _FIRST_PAUSE)
        if asked is None and self._budget - refusals.waited >= _FIRST_PAUSE:
            pause = min(pause, self._budget - refusals.waited)
        if refusals.waited + pause - left > self._budget:
            reason = (
                f"{host.key} answers HTTP {status}, and waiting {duration(pause)} more would pass "
                f"BACKOFF_MAX_SECS ({self._budget:g})"
            )
            logger.warning("%s. Nothing more is sent to it.", reason)
            self._hosts.give_up(host, reason)
            return pause
        slow = 0.0
        if not refusals.waited:
            slow = min(max(2 * host.gap(now), _LEAST_SLOW), _SLOWEST)
            logger.warning(
                "%s answered HTTP %d. Pausing it until it answers again, for %s at most.",
                host.key,
                status,
                duration(self._budget),
            )
        refusals.waited += pause - left
        refusals.paused_until = now + pause
        self._stats.inc_value("backoff/pauses")
        self._hosts.hold(host, pause, slow)
        return pause


def retry_after(response: Response, now: float) -> float | None:
    """The seconds that a Retry-After header asks for (RFC 9110 §10.2.3)."""
    value = (response.headers.get(b"Retry-After") or b"").strip()
    if value.replace(b".", b"", 1).isdigit():
        return min(float(value), 1e9)
    if (date := rfc1123_to_epoch(value)) is None:
        return None
    # The server's own Date makes a wrong clock on either side harmless.
    return max(0, date - (rfc1123_to_epoch(response.headers.get(b"Date")) or now))
