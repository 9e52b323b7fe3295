"""A site of countries that changes from day to day, and remembers what it has shown."""

import hashlib
import time
from typing import NamedTuple

from tests.support.site import Reply, Site, country, links

DAY = 86400
_INDEXES = 6


class Edition(NamedTuple):
    since: float
    replies: dict[str, Reply]  # By path.
    rows: dict[str, dict]  # What a crawl should find, by ISO code.


class Countries:
    """It changes only between runs, so a time tells what a run or a stored version has seen."""

    def __init__(self, chance, number, delay, past_days, proxied_start=""):
        """The past days are long expired. With `proxied_start` it is the proxy for that URL."""
        self.server, self._chance, self._delay = Site(), chance, delay
        self._prefix, _, start = proxied_start.rpartition("/")
        self.origin, self._start = self._prefix or self.server.url, f"/{start}"
        self.start_url = self.origin + self._start
        self._templates = [chance.randbytes(1500).hex() for _ in range(3)]
        self._populations = {n: n + 1 for n in range(number)}
        self.editions = []
        for age in range(past_days, 0, -1):
            self._print(time.time() - (40 + age) * DAY)
        self._print(time.time())

    @property
    def today(self):
        return self.editions[-1]

    def at(self, when):
        return next(edition for edition in reversed(self.editions) if edition.since <= when)

    def answer(self, url, when):
        reply = self.at(when).replies.get(url.removeprefix(self.origin), self.server.default)
        return reply.status, reply.body.encode() if isinstance(reply.body, str) else reply.body

    def next_day(self):
        """Every page changes, and so do a few rows."""
        chance, populations = self._chance, self._populations
        for n in chance.sample(sorted(populations), chance.randint(0, 3)):
            populations[n] += chance.choice([1, -1]) if populations[n] > 1 else 1
        for n in chance.sample(range(len(populations) + 3), chance.randint(0, 1)):
            if populations.pop(n, None) is None:
                populations[n] = n + 1
        self._print(time.time())

    def show(self, replies, rows, since=None):
        self.editions.append(Edition(since or time.time(), replies, rows))
        self.server.routes = {self._prefix + path: reply for path, reply in replies.items()}

    def page(self, path, text):
        """It ends with a hash of its path and content, which the spider checks."""
        text += hashlib.sha256((path + text).encode()).hexdigest()
        return Reply(text.encode(), delay=self._delay)

    def _print(self, since):
        people = self._populations
        texts = {f"/view/{n}": country(f"C{n}", population=people[n]) for n in people}
        texts |= {f"/index/{n}": links(*list(texts)[n::_INDEXES]) for n in range(_INDEXES)}
        texts[self._start] = links(*(f"/index/{n}" for n in range(_INDEXES)))
        day, replies = len(self.editions), {}
        for path, text in texts.items():
            template = self._templates[sum(path.encode()) % len(self._templates)]
            replies[path] = self.page(path, f"<!-- {template} day {day} -->{text}")
        rows = {f"C{n}": {"country": f"Land of C{n}", "population": people[n]} for n in people}
        self.show(replies, rows, since)
