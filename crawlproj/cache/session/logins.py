"""What a login looks like. It may have a request sent or a run doubted, and never one skipped."""

import re

from scrapy import Request

from crawlproj.cache.keys.fields import all_fields
from crawlproj.cache.keys.words import PASSWORD

_LOGIN_URL = re.compile(
    r"(?<![a-z])((user|member)?(log|sign)[-_]?(in|on)|sso|o?auth)(?![a-z])", re.IGNORECASE
)
_LOGOUT_URL = re.compile(r"(?<![a-z])(log|sign).?(out|off)(?![a-z])", re.IGNORECASE)
_PASSWORD_INPUT = re.compile(rb"""type\s*=\s*["']?password""", re.IGNORECASE)


def is_login(request: Request) -> bool:
    """Whether it sends a password."""
    return any(PASSWORD.search(name) for name, _ in all_fields(request))


def is_login_page(url: str, body: bytes = b"") -> bool:
    return bool(_LOGIN_URL.search(url) or _PASSWORD_INPUT.search(body))


def is_logout(url: str) -> bool:
    return bool(_LOGOUT_URL.search(url))
