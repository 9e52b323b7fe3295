"""Reads a HAR file, as a browser saves it, and keeps none of its cookies or credentials."""

import base64
import json
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus, urlencode

from scrapy import Request
from scrapy.http import Headers

from crawlproj.cache import convert, policy
from crawlproj.cache.keys.words import CREDENTIAL
from crawlproj.cache.project import ProjectCache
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
# The body is saved decoded, and a cookie that the site set is the user's session.
_LEFT_OUT = re.compile(r":.*|content-(encoding|length)|transfer-encoding", re.IGNORECASE)
_SECRET_ANSWER = re.compile(
    r"cookie|auth|session|secret|api.?key|jwt|^(?!.*(next|page|continu)).*token", re.IGNORECASE
)
_CHARSET = re.compile(rb";\s*charset=[^;]*", re.IGNORECASE)


def read_har(project: ProjectCache, path: Path) -> Iterator[Reading]:
    if path.stat().st_size > _LARGEST_FILE:
        raise SetupError(f"{path} is larger than 1 GiB, which is the limit for a HAR file")
    try:
        entries = list(json.loads(path.read_bytes())["log"]["entries"])
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise SetupError(f"{path} is not a whole HAR file: {describe(error)}") from None
    for number, entry in enumerate(entries, 1):
        try:
            yield _read_entry(project, entry)
        except Damaged as error:
            yield error
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            yield Damaged(f"{path}, entry {number}: {describe(error)}")


def _read_entry(project: ProjectCache, entry: dict[str, Any]) -> Reading:
    asked, answered = entry["request"], entry["response"]
    if not asked["url"].startswith(("http:", "https:")):
        return NOT_HTTP
    status, content = int(answered["status"]), answered.get("content") or {}
    text, size = content.get("text") or "", content.get("size", -1)
    status = 200 if status == 304 and text else status  # The browser had it in its own cache.
    if not policy.is_a_page(status):
        return NOT_CACHEABLE
    needs_none = status in (204, *policy.REDIRECTS) or asked["method"] == "HEAD"
    if not text and not needs_none and (size != 0 or "text" not in content):
        return Skipped("no_body")
    request, headers = _request(asked), _headers(answered, _SECRET_ANSWER)
    if status in policy.REDIRECTS and answered.get("redirectURL"):
        headers.setdefault("Location", answered["redirectURL"])
    if (target := headers.get(b"Location")) and b"token=" in target.partition(b"#")[2]:
        headers[b"Location"] = target.partition(b"#")[0]  # As in an OAuth grant.
    kind = headers.get(b"Content-Type") or str(content.get("mimeType") or "").encode()
    if content.get("encoding") == "base64":
        body = base64.b64decode(text)
    else:  # The browser has decoded it, whatever its charset was.
        body = text.encode(errors="replace")
        kind = _CHARSET.sub(b"", kind) + b"; charset=utf-8" if kind and text else kind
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


def _request(asked: dict[str, Any]) -> Request:
    sent = asked.get("postData") or {}
    pairs = [
        (unquote_plus(p["name"]), unquote_plus(p.get("value", ""))) for p in sent.get("params", ())
    ]
    return Request(
        asked["url"].partition("#")[0],
        method=asked["method"],
        headers=_headers(asked, CREDENTIAL),
        body=sent.get("text") or urlencode(pairs),
    )


def _headers(message: dict[str, Any], secret: re.Pattern[str]) -> Headers:
    pairs = ((header["name"], header["value"]) for header in message.get("headers", ()))
    return Headers(
        [(n, v) for n, v in pairs if not _LEFT_OUT.fullmatch(n) and not secret.search(n)]
    )
