"""A page from another archive, on its way into the cache."""

from dataclasses import dataclass, field

from scrapy import Request
from scrapy.http import Response

from crawlproj.cache import convert, policy
from crawlproj.cache.entry import CallbackRecord, Entry
from crawlproj.cache.middleware import redirects
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.unpack import BrokenBody, OversizedBody

# Used where DOWNLOAD_MAXSIZE is 0.
_LARGEST = 1024**3


class Damaged(Exception):
    """A record that can't be trusted. The message says where and why."""


@dataclass
class Imported:
    key: bytes
    entry: Entry
    records: list[CallbackRecord] = field(default_factory=list)


def max_size(project: ProjectCache) -> int:
    return project.settings.getint("DOWNLOAD_MAXSIZE") or _LARGEST


def imported(
    project: ProjectCache, request: Request, response: Response, when: float
) -> Imported | None:
    """Apply a crawl's rules. None is a response that a crawl would not have stored."""
    if not policy.is_storable(request.method, response.status, b"Set-Cookie" in response.headers):
        return None
    if not request.url.startswith(("http:", "https:")) or redirects.leads_back(request, response):
        return None
    length = response.headers.get(b"Content-Length") or b""
    has_body = request.method != "HEAD" and response.status != 204
    if has_body and length.isdigit() and len(length) < 20 and len(response.body) < int(length):
        raise Damaged(f"{request.url}: the body is cut short")
    key = project.keys.ref(request).key
    try:
        entry = convert.to_entry(project.keys, key, request, response, when, max_size(project))
    except (BrokenBody, OversizedBody) as error:
        raise Damaged(f"{request.url}: {error}") from None
    if policy.is_ban(project.rules, entry.body):
        return None
    return Imported(key, entry)
