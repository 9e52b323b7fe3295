"""Lets a project's own pipelines clean and drop items, and keeps them from writing anywhere.

Python tells an audit hook of each file and connection that is opened. While one of the pipelines is
on the stack, the hook refuses those that could write.
"""

import dis
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

from scrapy.crawler import Crawler
from scrapy.exceptions import DropItem, NotConfigured
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import build_from_crawler

from crawlproj.run.outcome import outcome_of

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_EVENTS = re.compile(
    r"open|os\.(mkdir|remove|rename|rmdir|truncate|link|symlink|system|posix_spawn)"
    r"|subprocess\.Popen|socket\.(connect|sendto)|sqlite3\.connect"
)
# These write from C, or from threads of their own, where the hook doesn't see who asked.
_UNSEEN = re.compile(
    r"(psycopg2?|MySQLdb|mysql|mariadb|asyncpg|aiomysql|aiosqlite|aiofiles|motor|sqlalchemy|peewee"
    r"|django|pyodbc|pymssql|oracledb|duckdb|pyarrow|polars|confluent_kafka|dbm|shelve"
    r"|twisted\.enterprise)\b"
)
_OPEN_ALREADY = ("_io", "_csv", "sqlite3", "pymongo", "pymysql", "redis", "elasticsearch")
_owners: dict[CodeType, list[type]] = {}
_writers: set[type] = set()


class WriteRefused(PermissionError):
    pass


def guard_pipelines(pipelines: dict[type, Any]) -> dict[type, Any]:
    if not _owners:
        sys.addaudithook(_refuse_writes)
    return {_guarded(cls) if any(_functions(cls)) else cls: n for cls, n in pipelines.items()}


def _guarded(cls: type) -> type:
    is_media = hasattr(cls, "media_to_download")  # Its store is a temporary folder.
    if is_media:
        return cls
    for function in _functions(cls):
        for code in _codes(function.__code__):
            _owners.setdefault(code, []).append(cls)

    def report(crawler: Crawler) -> None:
        names = ", ".join(sorted(writer.__name__ for writer in _writers))
        outcome_of(crawler).note(
            "guard",
            f"{names} would write, and was stopped there. It may not have changed the items.",
        )

    def build(_: type, crawler: Crawler) -> Any:
        try:
            if _writes_unseen(cls):
                _writers.add(cls)
                raise WriteRefused
            return _Guarded(build_from_crawler(cls, crawler), crawler, report)
        except Exception:
            if cls not in _writers:
                raise
            report(crawler)
            raise NotConfigured from None

    return type(cls.__name__, (), {"from_crawler": classmethod(build)})


class _Guarded:
    def __init__(self, pipeline: Any, crawler: Crawler, report: Callable[[Crawler], None]) -> None:
        self._pipeline, self._crawler, self._report = pipeline, crawler, report
        self._methods = {
            name: (method, [crawler.spider] * _wants_spider(method))
            for name in ("open_spider", "process_item", "close_spider")
            if (method := getattr(pipeline, name, None))
        }

    async def open_spider(self) -> None:
        await self._call("open_spider")

    async def process_item(self, item: Any) -> Any:
        return await self._call("process_item", item)

    async def close_spider(self) -> None:
        await self._call("close_spider")
        if type(self._pipeline) in _writers:
            self._report(self._crawler)

    async def _call(self, name: str, *item: Any) -> Any:
        """A pipeline that was stopped passes the item on, as far as it had changed it."""
        if name in self._methods:
            method, spider = self._methods[name]
            try:
                return await ensure_awaitable(method(*item, *spider))
            except Exception as error:
                if isinstance(error, DropItem) or type(self._pipeline) not in _writers:
                    raise
        return item[0] if item else None


def _refuse_writes(event: str, arguments: tuple[Any, ...]) -> None:
    if not _EVENTS.fullmatch(event) or (event == "open" and not arguments[2] & _WRITING):
        return
    if arguments[0] in (":memory:", os.devnull) or "__pycache__" in str(arguments[0]):
        return
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code not in _owners:
        frame = frame.f_back
    if frame:
        _writers.update(_owners[frame.f_code])
        raise WriteRefused("this run of reparse writes to no output of the project's own")


def _functions(cls: type) -> Iterator[Any]:
    """The methods that are neither Scrapy's nor ours."""
    for owner in cls.__mro__:
        if not owner.__module__.startswith(("scrapy.", "crawlproj.", "builtins", "abc", "typing")):
            functions = (
                inspect.unwrap(getattr(v, "__func__", v))
                for v in vars(owner).values()
                if callable(getattr(v, "__func__", v))
            )
            yield from filter(inspect.isfunction, functions)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _writes_unseen(cls: type) -> bool:
    """Whether it uses such a library, or a file or connection that was opened on import."""
    values = [value for owner in cls.__mro__ for value in vars(owner).values()]
    names: set[str] = set()
    for function in _functions(cls):
        used = {name for code in _codes(function.__code__) for name in code.co_names}
        values += [function.__globals__[name] for name in used if name in function.__globals__]
        names |= _imported_by(function.__code__)
    for value in values:
        names.add(
            value.__name__
            if isinstance(value, ModuleType)
            else str(getattr(value, "__module__", ""))
        )
    is_open = (type(value).__module__.startswith(_OPEN_ALREADY) for value in values)
    return any(map(_UNSEEN.match, names)) or any(is_open)


def _imported_by(function: CodeType) -> set[str]:
    steps = (step for code in _codes(function) for step in dis.get_instructions(code))
    return {step.argval for step in steps if step.opname == "IMPORT_NAME"}


def _wants_spider(method: Callable[..., Any]) -> bool:
    """As pipelines for earlier versions of Scrapy do."""
    parameter = inspect.signature(method).parameters.get("spider")
    return parameter is not None and parameter.default is parameter.empty
