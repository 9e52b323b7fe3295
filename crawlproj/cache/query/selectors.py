"""Tries Scrapy's selectors on stored pages, and finds the pages that are like one."""

import heapq
import re
import zlib
from collections.abc import AsyncIterator
from pathlib import PurePosixPath
from typing import TypeVar
from urllib.parse import urlsplit

from cssselect import SelectorError
from scrapy.http import TextResponse

from crawlproj.cache import convert, visible
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.exchanges.records import Exchange
from crawlproj.utils.errors import SetupError

Page = TypeVar("Page", bound=Exchange | Info)
_XPATH = re.compile(r"[/@]|^([\w-]*\(|(self|child|descendant[\w-]*)::)")  # Not in CSS, unquoted.
_LANGUAGES = {"css": "CSS", "xpath": "XPath", "jmespath": "JMESPath"}
_INDEX = re.compile(r"/((index|default)\.\w+)?$")


def language_of(query: str, entry: Entry) -> str:
    if visible.is_json(entry):
        return "jmespath"
    return "xpath" if _XPATH.search(re.sub(r"""'.*?'|".*?"|\\.""", "", query)) else "css"


def select(entry: Entry, query: str, language: str) -> list[str]:
    """What `response.css(query).getall()`, or its like, gives a spider."""
    if language not in _LANGUAGES:
        raise SetupError(f"{language!r} is none of {', '.join(_LANGUAGES)}.")
    if not isinstance(response := convert.to_response(entry), TextResponse):
        raise SetupError("The page is not text, so no selector works on it.")
    try:
        return list(map(str, getattr(response, language)(query).getall()))
    except (SelectorError, ValueError, TypeError, RecursionError, re.error) as error:
        raise SetupError(f"That does not work as {_LANGUAGES[language]}: {error}") from None


def like_pattern(url: str) -> str:
    """Matches the URLs that differ in the last name of the path, in numbers and in values."""
    parts = urlsplit(url)
    path = _INDEX.sub("", parts.path)
    names = [r"[^/?\d]*\d[^/?]*" if re.search(r"\d", n) else re.escape(n) for n in path.split("/")]
    if path and not parts.query:
        suffix = PurePosixPath(path).suffix
        names[-1] = r"[^/?]+" + (re.escape(suffix) if suffix[1:].isalpha() else "")
    start = re.escape(f"{parts.scheme}://{parts.netloc}") + "/".join(names)
    end = rf"\?(.*&)?{re.escape(re.split('[=&]', parts.query)[0])}\b" if parts.query else "$"
    return f"^{start}{re.escape(parts.path.removeprefix(path))}{end}"


async def sample_of(pages: AsyncIterator[Page], size: int) -> tuple[list[Page], int]:
    """Some pages, and the number of all. It goes by a hash, so the sample is fair and stays."""
    kept: list[tuple[int, int, Page]] = []
    total = 0
    async for page in pages:
        total += 1
        ranked = zlib.crc32(page.url.encode(errors="replace")), total, page
        (heapq.heappush if total <= size else heapq.heappushpop)(kept, ranked)
    return [page for *_, page in kept], total
