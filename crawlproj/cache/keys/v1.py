"""The keys of format version 1, under which its pages are still found. Never change them."""

import hashlib
import json

from scrapy import Request

from crawlproj.cache.entry import KEY_SIZE
from crawlproj.cache.keys.traits import cookie_pairs
from crawlproj.cache.notes import notes_of


def key_of(request: Request, fingerprint: bytes, has_jar: bool) -> bytes:
    meta, headers = request.meta, request.headers
    by_hand = not has_jar or meta.get("dont_merge_cookies")
    parts = [
        meta.get("cookiejar"),
        meta.get("cache_identity"),
        headers.getlist(b"Authorization") or None,
        cookies_of(request) or notes_of(request).get("cookies_v1"),
        (headers.getlist(b"Cookie") or None) if by_hand else None,
    ]
    if parts.count(None) == len(parts):
        return sized(fingerprint)
    asker = json.dumps([None if part is None else repr(part) for part in parts]).encode()
    return hashlib.sha256(fingerprint + asker).digest()[:KEY_SIZE]


def sized(fingerprint: bytes) -> bytes:
    """A project's own fingerprinter may give any length."""
    if len(fingerprint) == KEY_SIZE:
        return fingerprint
    return hashlib.sha256(fingerprint).digest()[:KEY_SIZE]


def cookies_of(request: Request) -> str | None:
    if not request.cookies:
        return None
    return hashlib.sha256(repr(sorted(map(repr, cookie_pairs(request)))).encode()).hexdigest()
