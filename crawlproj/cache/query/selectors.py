"""Tries Scrapy's selectors on stored pages, and finds the pages that are like one."""

import heapq
import re
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from cssselect import SelectorError
from scrapy.http import TextResponse

from crawlproj.cache import convert, visible
from crawlproj.cache.entry import Entry, Info
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import Filter
from crawlproj.utils.errors import SetupError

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


async def sample_of(catalog: Catalog, chosen: Filter, size: int) -> tuple[list[Info], int]:
    """Some entries, and the number of all. Keys are hashes, so the sample is fair and stays."""
    kept: list[tuple[bytes, Info]] = []
    total = 0
    async for info in catalog.scan(chosen):
        total += 1
        (heapq.heappush if total <= size else heapq.heappushpop)(kept, (info.key[::-1], info))
    return [info for _, info in kept], total
