"""A spider's arguments, as they go on record."""

import re
from collections.abc import Mapping

from scrapy import Spider

from crawlproj.utils.text import redact

GIVEN = "_SPIDER_ARGUMENTS"  # The setting in which our commands pass on what `-a` gave.
HIDDEN = "***"
_SECRET = (
    r"passw|pwd|secret|token|api.?key|access.?key|credential|cookie|session|authorization|signature"
    r"|(?<![a-z])(key|auth|pass)(?![a-z])"
)
_SECRET_NAME = re.compile(_SECRET, re.IGNORECASE)
_PARAMETER = re.compile(r"([?&;]([^=&;\s]+)=)[^&#\s]*")
_BARE_PASSWORD = re.compile(r"^([^:/\s]+:)[^/\s]+@")


def arguments_of(spider: Spider) -> dict[str, object]:
    """Scrapy keeps no list of them, so in a script they are taken from the spider's attributes."""
    for known in (spider.settings[GIVEN], getattr(spider, "arguments", None)):
        if isinstance(known, Mapping):
            return dict(known)
    attributes = vars(spider).items()
    return {n: v for n, v in attributes if isinstance(v, str) and n != "name" and n[0] != "_"}


def without_secrets(arguments: Mapping[str, object]) -> dict[str, str]:
    """So a new password or token makes no new series of runs."""
    return {
        name: HIDDEN
        if _SECRET_NAME.search(name)
        else _BARE_PASSWORD.sub(r"\1***@", scrubbed(value))
        for name, value in arguments.items()
        if name != "_job"
    }


def scrubbed(value: object) -> str:
    """Text without the passwords and the secret parameters of its URLs."""
    text = redact(str(value))
    if "=" not in text:
        return text
    return _PARAMETER.sub(lambda m: m[1] + HIDDEN if _SECRET_NAME.search(m[2]) else m[0], text)
