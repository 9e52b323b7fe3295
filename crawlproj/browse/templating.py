"""The templates, and the way in which they write values."""

import json
import re
from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from crawlproj.browse.visit import link, stamp
from crawlproj.cache.query.lines import Line, marked
from crawlproj.run.rows import Row, is_filled
from crawlproj.run.status import warning_of
from crawlproj.run.tables.items import is_key_by_content
from crawlproj.run.tables.values import without
from crawlproj.utils.text import count, duration, printable, size

URL = re.compile(r"https?://[^\s,]+(?:,[^\s,]+)*(?<![:.)])")


def _as_text(value: object) -> object:
    """Autoescaping leaves control characters alone, and some of them reorder a line."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value).replace("\r\n", "\n"), keep="\n\t") if is_text else value


def _local_time(seconds: float) -> str:
    try:
        return f"{datetime.fromtimestamp(seconds).astimezone():%Y-%m-%d %H:%M:%S}"
    except (ValueError, OverflowError, OSError):
        return "?"


def _text(value: object) -> str:
    return _json(value) if isinstance(value, dict | list | bool) else str(value)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _cut(value: object, length: int = 300) -> str:
    text = _text(value)
    return text if len(text) <= length else f"{text[:length]}…"


def _differing(pair: tuple[object, object]) -> list[Line | None]:
    """An old and a new value, with the words that differ. Quotes tell "25" from 25."""
    write = _json if _text(pair[0]) == _text(pair[1]) else _text
    old, new = ("" if value is None else write(value) for value in pair)
    lines = marked(old, new, 280)
    return [None if value is None else line for value, line in zip(pair, lines, strict=True)]


def _label(row: Row, key: str) -> str:
    """Its `name` or `title`, or else the first of its values that starts with a word."""
    for name in ("name", "title"):
        if isinstance(row.get(name), str) and row[name].strip():
            return "" if row[name] == key else str(row[name])
    texts = (value for value in row.values() if isinstance(value, str) and value != key)
    return next((text for text in texts if text[:1].isalpha() and "://" not in text), "")


TEMPLATES = Environment(
    loader=PackageLoader("crawlproj.browse"),
    autoescape=True,
    enable_async=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(link=link, count=count, warning_of=warning_of)
TEMPLATES.tests.update(by_content=is_key_by_content, filled=is_filled)
TEMPLATES.filters.update(
    number="{:,}".format,
    size=size,
    duration=duration,
    time=_local_time,
    cut=_cut,
    differing=_differing,
    urls=URL.findall,
    stamp=stamp,
    label=_label,
    without=without,
)
