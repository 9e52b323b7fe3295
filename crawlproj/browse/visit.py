"""What every screen is given: the address's parameters, the cache and the runs."""

import re
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, unquote, urlencode

from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader

from crawlproj.cache.entry import Info
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import Catalog, open_catalog
from crawlproj.run.record.runs import Run, last_run
from crawlproj.utils import runs_file
from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import read_when

T = TypeVar("T")


class NotFound(SetupError):
    """The address names something that is not there."""


class Screen(NamedTuple):
    """Slow work is in functions among the values, which the template calls after `flush()`."""

    template: str
    values: dict[str, Any]


class Download(NamedTuple):
    path: Path  # It is alone in its folder, and the server deletes both.


class Project:
    def __init__(self, settings: Settings, spider: str | None, scratch: Path) -> None:
        self.settings, self.spider, self.scratch = settings, spider, scratch
        self.cache_of = cache(partial(ProjectCache, settings))
        self.cache_of(spider)


class Visit:
    """A path of `@NAME/screen` applies that spider's settings, and relative links keep them."""

    def __init__(
        self,
        project: Project,
        path: str,
        query: str,
        stack: AsyncExitStack,
        on_progress: Callable[[int], None],
    ) -> None:
        self.base, self.given = project, dict(parse_qsl(query))
        self.screen, self.root, self._spider = path, "./", project.spider
        if path.startswith("@"):
            name, _, self.screen = path[1:].partition("/")
            self.root, self._spider = "../", unquote(name)
        self._stack, self._on_progress = stack, on_progress
        self._catalogs: dict[float | None, Catalog] = {}

    @property
    def project(self) -> ProjectCache:
        return self.base.cache_of(self._spider)

    def text(self, name: str) -> str:
        return self.given.get(name, "")

    def parsed(self, name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(text) if (text := self.text(name).strip()) else None
        except ValueError as error:
            raise SetupError(f"{name.replace('_', ' ').capitalize()}: {error}.") from None

    def number(self, name: str, default: int = 0) -> int:
        return self.parsed(name, _whole_number) or default

    def part_of(
        self, whole: Sequence[T], size: int, parameter: str = "offset"
    ) -> tuple[Sequence[T], tuple[int, int, bool]]:
        """The stretch that the address asks for, and what the pager needs to know."""
        offset = self.number(parameter)
        return whole[offset : offset + size], (offset, size, len(whole) > offset + size)

    def as_of(self) -> float | None:
        return self.parsed("as_of", lambda text: read_when(self.project.settings, text, "As of"))

    def but(self, **changes: object) -> str:
        """The address of this view, with other parameters. None takes one out."""
        return link(self.screen, **(self.given | changes))

    def spiders(self) -> list[str]:
        return sorted(get_spider_loader(self.project.settings).list())

    @cached_property
    def runs(self) -> sqlite3.Connection:
        return self._stack.enter_context(runs_file.reading(self.project.settings))

    def run(self, parameter: str = "run") -> Run:
        number = self.number(parameter)
        if not (run := last_run(self.runs, "number = ?", number)):
            raise NotFound(f"There is no run {number} on record.")
        return run

    def optional_run(self) -> Run | None:
        return self.run() if self.text("run") else None

    async def catalog(self, as_of: float | None = None) -> Catalog:
        """It is opened for each view, so a cache that comes, or comes back, is seen."""
        if as_of not in self._catalogs:
            opening = open_catalog(self.project, as_of=as_of)
            self._catalogs[as_of] = await self._stack.enter_async_context(opening)
            self._catalogs[as_of].on_progress = self._on_progress
        return self._catalogs[as_of]


def link(screen: str, /, **parameters: object) -> str:
    """Relative, so that it keeps the token."""
    given = {n: v.hex() if isinstance(v, bytes) else v for n, v in parameters.items() if v}
    return f"./{screen}?{urlencode(given, errors='replace')}".removesuffix("?")


def stamp(info: Info) -> str:
    """Names a version by when it was first seen, since pruning changes its number."""
    return f"{info.stored:.6f}"


def _whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)
