"""Reads a HAR file, as a browser saves it, and keeps none of its cookies or credentials."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any

from scrapy import Request
from scrapy.http import Headers

from crawlproj.cache import convert, policy
from crawlproj.cache.keys.words import CREDENTIAL
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.transfer.har_bodies import Attached, read_body, request_body
from crawlproj.cache.transfer.imported import (
    NOT_CACHEABLE,
    NOT_HTTP,
    Damaged,
    Reading,
    Skipped,
    imported,
    max_size,
)
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import describe

_LARGEST_FILE = 1024**3
_FIREFOX_LIMIT = 2**20
_FAILURES = ("_error", "_failureText")  # As Chrome and Playwright mark a download that broke off.
_BOM_SIZE = 3  # A browser drops it from the text.
# The body is saved decoded, and a cookie that the site set is the user's session.
_LEFT_OUT = re.compile(r":.*|content-(encoding|length)|transfer-encoding", re.IGNORECASE)
_SECRET_ANSWER = re.compile(
    r"cookie|auth|session|secret|api.?key|jwt|^(?!.*(next|page|continu)).*token", re.IGNORECASE
)
_CHARSET = re.compile(rb";\s*charset=[^;]*", re.IGNORECASE)


def read_har(
    project: ProjectCache, file: IO[bytes], name: str, size: int, attached: Attached
) -> Iterator[Reading]:
    if size > _LARGEST_FILE:
        raise SetupError(f"{name} is larger than 1 GiB, which is the limit for a HAR file")
    data = file.read()
    try:
        entries = list(json.loads(data)["log"]["entries"])
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise SetupError(f"{name} is not a whole HAR file: {describe(error)}") from None
    del data
    for number, entry in enumerate(entries, 1):
        try:
            yield _read_entry(project, entry, attached)
        except Damaged as error:
            yield error
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            yield Damaged(f"{name}, entry {number}: {describe(error)}")


def _read_entry(project: ProjectCache, entry: dict[str, Any], attached: Attached) -> Reading:
    asked, answered = entry["request"], entry["response"]
    if not asked["url"].startswith(("http:", "https:")):
        return NOT_HTTP
    status, content = int(answered["status"]), answered.get("content") or {}
    text, size = content.get("text") or "", content.get("size", -1)
    if status == 304 and (text or content.get("_file")):  # The browser had it in its own cache.
        status = 200
    if not policy.is_a_page(status):
        return NOT_CACHEABLE
    needs_none = status in (204, *policy.REDIRECTS) or asked["method"] == "HEAD"
    length, is_packed = _length_of(answered)
    body, is_decoded = read_body(content, 0 if is_packed else length, attached)
    if not body and not needs_none and not _is_said_empty(answered, content):
        return Skipped("no_body")
    request, headers = _request(asked, attached), _headers(answered, _SECRET_ANSWER)
    if status in policy.REDIRECTS and answered.get("redirectURL"):
        headers.setdefault("Location", answered["redirectURL"])
    if (target := headers.get(b"Location")) and b"token=" in target.partition(b"#")[2]:
        headers[b"Location"] = target.partition(b"#")[0]  # As in an OAuth grant.
    kind = headers.get(b"Content-Type") or str(content.get("mimeType") or "").encode()
    may_shrink = is_packed or needs_none or b"utf-16" in kind.lower()
    has_failed = not needs_none and any(answered.get(name) for name in _FAILURES)
    if has_failed or (len(body) + _BOM_SIZE < length and not may_shrink):
        raise Damaged(f"{request.url}: the body is cut short")
    if is_decoded and kind and body:  # Whatever its charset was.
        kind = _CHARSET.sub(b"", kind) + b"; charset=utf-8"
    if kind:
        headers[b"Content-Type"] = kind
    if _FIREFOX_LIMIT in (len(text), len(body)) and size > len(body):
        raise Damaged(f"{request.url}: the browser saved only the start of the body")
    if len(body) > max_size(project):
        raise Damaged(f"{request.url}: the body is larger than DOWNLOAD_MAXSIZE")
    response = convert.guess_response(request.url, status, headers, body)
    page = imported(
        project, request, response, datetime.fromisoformat(entry["startedDateTime"]).timestamp()
    )
    # Browsers leave cookies out of the file, so any page may be one of a user who is logged in.
    if not isinstance(page, Skipped):
        page.entry.anonymous, page.entry.no_reuse = False, "private"
    return page


def _length_of(message: dict[str, Any]) -> tuple[int, bool]:
    """Its Content-Length, or 0, and whether that is of a compressed body."""
    headers = _by_name(message)
    length = headers.get("content-length", "")
    return int(length) if length.isdecimal() else 0, "content-encoding" in headers


def _is_said_empty(answered: dict[str, Any], content: dict[str, Any]) -> bool:
    """An empty body was saved, and nothing shows that the site sent one."""
    if content.get("size") != 0 or content.keys().isdisjoint({"text", "_file"}):
        return False
    if "content-length" in (headers := _by_name(answered)):
        return headers["content-length"] == "0"
    is_streamed = "transfer-encoding" in headers or "content-encoding" in headers
    return not is_streamed and (answered.get("bodySize") or 0) <= 0


def _by_name(message: dict[str, Any]) -> dict[str, str]:
    return {header["name"].lower(): str(header["value"]) for header in message.get("headers", ())}


def _request(asked: dict[str, Any], attached: Attached) -> Request:
    sent, headers = asked.get("postData") or {}, _headers(asked, CREDENTIAL)
    kind = (headers.get(b"Content-Type") or b"").decode("latin-1") or sent.get("mimeType") or ""
    body, kind = request_body(sent, kind, _length_of(asked)[0], attached)
    if body and kind:
        headers[b"Content-Type"] = kind
    return Request(asked["url"].partition("#")[0], None, asked["method"], headers, body)


def _headers(message: dict[str, Any], secret: re.Pattern[str]) -> Headers:
    pairs = ((header["name"], header["value"]) for header in message.get("headers", ()))
    return Headers(
        [(n, v) for n, v in pairs if not _LEFT_OUT.fullmatch(n) and not secret.search(n)]
    )
