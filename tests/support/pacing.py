"""The politeness middlewares on a clock that a test moves, so that nothing really waits."""

import asyncio

from scrapy import Request
from scrapy.http import Response

from crawlproj.politeness.backoff import BackoffMiddleware
from crawlproj.politeness.hosts import hosts_of
from crawlproj.politeness.throttle import ThrottleMiddleware
from tests.support.crawlers import idle_crawler

URL = "http://a.test/"
# A handler would be built for each crawler, and nothing is downloaded here.
_SETTINGS = {"DOWNLOAD_HANDLERS": {}, "DOWNLOAD_HANDLERS_BASE": {}, "DOWNLOAD_DELAY_JITTER": 0}


class Pacing:
    def __init__(self, runner, settings):
        async def build():
            return idle_crawler(_SETTINGS | {"DOWNLOAD_DELAY": 0} | settings)

        self.run, self.now = runner.run, 1000.0
        self.crawler = self.run(build())
        self.hosts = hosts_of(self.crawler, lambda: self.now)
        self.host = self.hosts.of(Request(URL))
        self._throttle = ThrottleMiddleware(self.crawler)
        self._backoff = BackoffMiddleware(self.crawler)

    def send(self, url=URL, takes=0):
        """Return whether the throttle lets a request through, whose download `takes` seconds."""
        request = Request(url)
        self.hosts.scheduled.add(request)

        async def passage():
            if sent := await self._throttle.process_request(request) is None:
                self.now += takes
            return sent

        async def send():
            return await asyncio.create_task(passage())

        return self.run(send())

    def wait(self):
        """Move the clock to the host's next turn, and return by how much."""
        seconds = self.hosts.wait_for(self.host.key)
        self.now = max(self.now, self.host.ready_at)
        return round(seconds, 6)

    def gaps(self, number):
        """The waits after each of `number` requests."""
        self.wait()
        return [self.send() and self.wait() for _ in range(number)]

    def answer(self, status, headers=None, request=None, flags=None):
        """What the back-off makes of an answer: the response, or the request to try again."""
        request = request or Request(URL)
        response = Response(request.url, status, headers, flags=flags)
        return self.run(self._backoff.process_response(request, response))
