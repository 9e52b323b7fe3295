"""A page from another archive, on its way into the cache."""

from dataclasses import dataclass, field
from typing import NamedTuple

from scrapy import Request
from scrapy.http import Response

from crawlproj.cache import convert, policy
from crawlproj.cache.entry import CallbackRecord, Entry
from crawlproj.cache.exchanges.records import Part
from crawlproj.cache.keys import vary
from crawlproj.cache.middleware import redirects
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.transfer.runs import Chunk
from crawlproj.cache.unpack import BrokenBody, OversizedBody

# Used where DOWNLOAD_MAXSIZE is 0.
_LARGEST = 1024**3


class Damaged(Exception):
    """A record that can't be trusted. The message says where and why."""


class Skipped(NamedTuple):
    """A record that gives no page. The reason is one of those that `Transfer` counts."""

    reason: str


NOT_CACHEABLE, NOT_HTTP = Skipped("not_cacheable"), Skipped("not_http")


class Original(NamedTuple):
    """How a WARC `revisit` record names the capture whose body it shares. Any part may be empty."""

    url: str
    when: float
    has_headers: bool  # Whether the revisit has a status and headers of its own.
    etag: str = ""
    record_id: str = ""


@dataclass
class Imported:
    key: bytes
    entry: Entry
    records: list[CallbackRecord] = field(default_factory=list)
    digest: str = ""  # Of the body, as the archive gives it.
    record_id: str = ""
    refers_to: Original | None = None  # If so, `entry` lacks its body.


Reading = Imported | Chunk | Part | Skipped | Damaged  # What becomes of one record.


def max_size(project: ProjectCache) -> int:
    return project.settings.getint("DOWNLOAD_MAXSIZE") or _LARGEST


def imported(
    project: ProjectCache,
    request: Request,
    response: Response,
    when: float,
    *,
    is_ours: bool = False,
) -> Imported | Skipped:
    """Apply a crawl's rules, which skip a response that a live crawl would not use."""
    is_page = policy.is_a_page(response.status) and not redirects.leads_back(request, response)
    if not request.url.startswith(("http:", "https:")):
        return NOT_HTTP
    if not (is_page or is_ours):
        return NOT_CACHEABLE
    length = response.headers.get(b"Content-Length") or b""
    has_body = request.method != "HEAD" and response.status != 204
    has_body &= bool(response.body) or response.status not in policy.REDIRECTS  # Browsers skip it.
    if has_body and length.isdigit() and len(length) < 20 and len(response.body) < int(length):
        raise Damaged(f"{request.url}: the body is cut short")
    address = project.keys.address(request)
    try:
        entry = convert.to_entry(address, request, response, when, max_size(project))
    except (BrokenBody, OversizedBody) as error:
        raise Damaged(f"{request.url}: {error}") from None
    if not is_ours and policy.is_ban(project.rules, entry.body):
        return NOT_CACHEABLE
    # Other programs don't record which headers the spider chose, and which its middlewares added.
    key = address.imported.key
    entry.traits, entry.vary = None, vary.values(request, entry, key, project.keys.traits.ignored)
    return Imported(key, entry)
