"""The duplicate filters of a single process: an exact one, and a Bloom filter."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Self

from rbloom import Bloom
from scrapy import Request, Spider
from scrapy.crawler import Crawler
from scrapy.dupefilters import BaseDupeFilter, RFPDupeFilter

from crawlproj.frontier import bloom
from crawlproj.frontier.bloom import Layer
from crawlproj.frontier.job import BLOOM_FILE
from crawlproj.run.outcome import outcome_of
from crawlproj.spiders import BaseSpider
from crawlproj.utils.files import write_file

_MAGIC = b"crawlproj-bloom 1 "


def fingerprints(crawler: Crawler) -> Callable[[Request], bytes]:
    """For a filter's use only. Our spiders compare links without their session ids."""
    fingerprint, spider = crawler.request_fingerprinter.fingerprint, crawler.spider
    if not isinstance(spider, BaseSpider):
        return fingerprint

    def of(request: Request) -> bytes:
        spider.known_links.add(request)
        url = spider.comparable(request.url)
        return fingerprint(request if url == request.url else request.replace(url=url))

    return of


class ExactDupeFilter(RFPDupeFilter):
    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        self = super().from_crawler(crawler)
        self.fingerprinter = SimpleNamespace(fingerprint=fingerprints(crawler))
        return self


def _hash(fingerprint: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(fingerprint, digest_size=16).digest(), signed=True)


class GrowingBloom:
    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.added = 0
        self._filters: list[Bloom] = []
        self._room = 0

    def add(self, fingerprint: bytes) -> bool:
        """Return whether `fingerprint` is new."""
        if any(fingerprint in full for full in self._filters):
            return False
        if self._room <= 0 and len(self._filters) < len(self.layers):
            layer = self.layers[len(self._filters)]
            self._filters.append(Bloom(layer.capacity, layer.error_rate, _hash))
            self._room = layer.capacity
        self._filters[-1].add(fingerprint)
        self._room -= 1
        self.added += 1
        return True

    def to_bytes(self) -> bytes:
        parts = [each.save_bytes() for each in self._filters]
        head = {"layers": self.layers, "added": self.added, "sizes": [len(p) for p in parts]}
        data = b"".join([json.dumps(head).encode(), b"\n", *parts])
        return _MAGIC + hashlib.sha256(data).hexdigest().encode() + b"\n" + data

    @classmethod
    def from_bytes(cls, saved: bytes) -> Self:
        first, _, data = saved.partition(b"\n")
        if first != _MAGIC + hashlib.sha256(data).hexdigest().encode():
            raise ValueError("it is damaged")
        line, _, data = data.partition(b"\n")
        head, start = json.loads(line), 0
        self = cls([Layer(*layer) for layer in head["layers"]])
        for size in head["sizes"]:
            self._filters.append(Bloom.load_bytes(data[start : start + size], _hash))
            start += size
        self.added = head["added"]
        self._room = sum(layer.capacity for layer in self.layers[: len(self._filters)]) - self.added
        return self


class BloomDupeFilter(BaseDupeFilter):
    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._fingerprint = fingerprints(crawler)
        jobdir = crawler.settings["JOBDIR"]
        self._path = Path(jobdir, BLOOM_FILE) if jobdir else None
        self._seen = GrowingBloom(bloom.plan_for(crawler.settings))
        if self._path and self._path.exists():
            self._seen = GrowingBloom.from_bytes(self._path.read_bytes())

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def request_seen(self, request: Request) -> bool:
        return not self._seen.add(self._fingerprint(request))

    def log(self, request: Request, spider: Spider) -> None:
        self._crawler.stats.inc_value("dupefilter/filtered")

    def close(self, reason: str) -> None:
        report_bloom(self._crawler, self._seen.layers, self._seen.added)
        if self._path:
            write_file(self._path, self._seen.to_bytes())


def report_bloom(crawler: Crawler, layers: list[Layer], added: int) -> None:
    crawler.stats.set_value("bloom/estimated_skips", bloom.expected_skips(layers, added))
    outcome_of(crawler).note("bloom", bloom.note(layers, added))
