"""The queues in JOBDIR. They hold the shared queue's format, where Scrapy's hold pickles."""

from pathlib import Path
from typing import Any, ClassVar, Self

from queuelib import queue
from scrapy import Request
from scrapy.crawler import Crawler

from crawlproj.frontier import codec
from crawlproj.run.outcome import outcome_of


class FifoDiskQueue:
    _file_class: ClassVar[type[Any]] = queue.FifoDiskQueue

    def __init__(self, crawler: Crawler, key: str) -> None:
        Path(key).parent.mkdir(parents=True, exist_ok=True)
        self._crawler, self._key = crawler, key
        self._file = self._file_class(key)

    @classmethod
    def from_crawler(cls, crawler: Crawler, key: str) -> Self:
        return cls(crawler, key)

    def push(self, request: Request) -> None:
        """On a ValueError, Scrapy keeps the request in memory."""
        self._file.push(codec.dumps(request.to_dict(spider=self._crawler.spider)))

    def pop(self) -> Request | None:
        if not (data := self._file.pop()) or not (spider := self._crawler.spider):
            return None
        try:
            return codec.to_request(codec.loads(data), spider)
        except codec.Undecodable as error:
            outcome_of(self._crawler).lose(self._key, str(error))
            return None

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._file)


class LifoDiskQueue(FifoDiskQueue):
    _file_class = queue.LifoDiskQueue
