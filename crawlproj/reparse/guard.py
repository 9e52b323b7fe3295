"""Lets a project's own pipelines clean and drop items, and keeps them from writing anywhere.

Python tells an audit hook of each file and connection that is opened. While the code of a guarded
component is on the stack, the hook refuses those that could write.
"""

import ast
import dis
import inspect
import os
import re
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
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
_HARMLESS = re.compile(rf":memory:|[?&]mode=ro\b|__pycache__|^{re.escape(os.devnull)}$")
# These write from C, or from other threads, where the hook doesn't see who asked.
_UNSEEN = re.compile(
    r"(psycopg2?|MySQLdb|mysql|mariadb|asyncpg|aiomysql|aiosqlite|aiofiles|motor|sqlalchemy|peewee"
    r"|django|pyodbc|pymssql|oracledb|duckdb|pyarrow|polars|confluent_kafka|dbm|shelve"
    r"|twisted\.enterprise)\b"
)
_THREADS = {"to_thread", "deferToThread", "run_in_executor", "run_in_thread", "Thread", "submit"}
_OPEN_ALREADY = ("_io", "_csv", "sqlite3", "pymongo", "pymysql", "redis", "elasticsearch")
_NOT_THEIRS = ("scrapy.", "crawlproj.", "builtins", "abc", "typing")
_owners: dict[CodeType, set[type]] = {}
_writers: set[type] = set()


class WriteRefused(PermissionError):
    pass


def guard_pipelines(pipelines: dict[type, Any]) -> dict[type, Any]:
    """A files pipeline is left alone, since its store is a temporary folder."""
    if not _owners:
        sys.addaudithook(_refuse_writes)
    return {
        _guarded(cls)
        if any(_methods(cls)) and not hasattr(cls, "media_to_download")
        else cls: place
        for cls, place in pipelines.items()
    }


def _guarded(cls: type) -> type:
    for function in _functions(cls):
        for code in _codes(function.__code__):
            _owners.setdefault(code, set()).add(cls)

    def build(_: type, crawler: Crawler) -> Any:
        try:
            if _writes_unseen(cls):
                _writers.add(cls)
                raise WriteRefused
            return _Guarded(build_from_crawler(cls, crawler), crawler)
        except Exception:
            if cls not in _writers:
                raise
            _report(crawler, cls, has_run=False)
            raise NotConfigured from None

    return type(cls.__name__, (), {"from_crawler": classmethod(build)})


class _Guarded:
    def __init__(self, pipeline: Any, crawler: Crawler) -> None:
        self._cls, self._crawler, self._has_run = type(pipeline), crawler, True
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
        if self._cls in _writers:
            _report(self._crawler, self._cls, has_run=self._has_run)

    async def _call(self, name: str, *item: Any) -> Any:
        """A pipeline that was stopped passes the item on, as far as it had changed it."""
        if name in self._methods:
            method, spider = self._methods[name]
            try:
                return await ensure_awaitable(method(*item, *spider))
            except Exception as error:
                if isinstance(error, DropItem) or self._cls not in _writers:
                    raise
                self._has_run &= not item or _is_about_output(error)
        return item[0] if item else None


def _is_about_output(error: Exception) -> bool:
    """Whether it comes from the statement that writes, which is the last as a rule."""
    line = traceback.extract_tb(error.__traceback__)[-1].line or ""
    return isinstance(error, WriteRefused) or bool(
        re.search(r"write|export|execute|insert|dump", line)
    )


def _report(crawler: Crawler, cls: type, *, has_run: bool) -> None:
    outcome, name = outcome_of(crawler), cls.__name__
    outcome.note(f"guard {name}", f"The pipeline {name} was kept from writing.")
    if not has_run and _may_change_items(cls):
        outcome.narrow(f"{name} could not run")
        outcome.fail(
            f"The pipeline {name} changes items and also writes, so it could not run and the rows "
            "may be wrong. Move its writing into a pipeline of its own."
        )


def _refuse_writes(event: str, arguments: tuple[Any, ...]) -> None:
    if not _EVENTS.fullmatch(event) or (event == "open" and not arguments[2] & _WRITING):
        return
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code not in _owners:
        frame = frame.f_back
    if frame and not _HARMLESS.search(str(arguments[0])):
        _writers.update(_owners[frame.f_code])
        raise WriteRefused("this run of reparse writes to no output of the project's own")


def _methods(cls: type) -> Iterator[FunctionType]:
    """Those that are neither Scrapy's nor ours."""
    for owner in cls.__mro__:
        if not owner.__module__.startswith(_NOT_THEIRS):
            values = (getattr(value, "__func__", value) for value in vars(owner).values())
            yield from filter(inspect.isfunction, map(inspect.unwrap, filter(callable, values)))


def _functions(cls: type) -> list[FunctionType]:
    """Its methods, and the functions of their own package that they use."""
    found = list(_methods(cls))
    for function in found:
        package = function.__module__.partition(".")[0]
        for value in filter(inspect.isfunction, _globals(function)):
            if value not in found and value.__module__.partition(".")[0] == package:
                found.append(value)
    return found


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _names(function: FunctionType) -> set[str]:
    return {name for code in _codes(function.__code__) for name in code.co_names}


def _globals(function: FunctionType) -> list[Any]:
    return [function.__globals__[name] for name in _names(function) & function.__globals__.keys()]


def _steps(cls: type) -> Iterator[dis.Instruction]:
    for function in _functions(cls):
        for code in _codes(function.__code__):
            yield from dis.get_instructions(code)


def _writes_unseen(cls: type) -> bool:
    """Whether it uses such a library, a thread, or something that was opened on import."""
    functions = _functions(cls)
    values = [value for owner in cls.__mro__ for value in vars(owner).values()]
    values += [value for function in functions for value in _globals(function)]
    modules = [step.argval for step in _steps(cls) if step.opname == "IMPORT_NAME"]
    modules += [
        value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
        for value in values
    ]
    return (
        any(map(_UNSEEN.match, modules))
        or any(type(value).__module__.startswith(_OPEN_ALREADY) for value in values)
        or any(_names(function) & _THREADS for function in functions)
    )


def _may_change_items(cls: type) -> bool:
    """Whether its `process_item` drops an item, or assigns to a field of it."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(getattr(cls, "process_item", cls))))
    except (AttributeError, OSError, TypeError, SyntaxError):
        return False
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store()):
                if re.match(r"(?i)\w*(item|adapter)", ast.unparse(node.value)):
                    return True
    return "DropItem" in ast.unparse(tree)


def _wants_spider(method: Callable[..., Any]) -> bool:
    """As pipelines for earlier versions of Scrapy do."""
    parameter = inspect.signature(method).parameters.get("spider")
    return parameter is not None and parameter.default is parameter.empty
