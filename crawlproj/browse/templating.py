"""The templates, and the way in which they write values."""

import json
import re
from datetime import datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from crawlproj.browse.visit import link
from crawlproj.run.tables.items import is_key_by_content
from crawlproj.utils.text import at_difference, count, duration, printable, size

_URL = re.compile(r"https?://[^\s,]+(?:,[^\s,]+)*(?<![:.)])")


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
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _cut(value: object, length: int = 300) -> str:
    text = _text(value)
    return text if len(text) <= length else f"{text[:length]}…"


def _differing(pair: tuple[object, object]) -> list[str | None]:
    """An old and a new value, cut to the part that differs."""
    texts = at_difference(_text(pair[0]), _text(pair[1]), 280)
    return [None if value is None else text for value, text in zip(pair, texts, strict=True)]


TEMPLATES = Environment(
    loader=PackageLoader("crawlproj.browse"),
    autoescape=True,
    enable_async=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(link=link, count=count)
TEMPLATES.tests.update(by_content=is_key_by_content)
TEMPLATES.filters.update(
    number="{:,}".format,
    size=size,
    duration=duration,
    time=_local_time,
    cut=_cut,
    differing=_differing,
    urls=_URL.findall,
)
