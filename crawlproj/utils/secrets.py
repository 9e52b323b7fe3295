"""Hides the secrets among a spider's arguments and a URL's parameters."""

import re
from collections.abc import Mapping

from crawlproj.utils.text import redact

HIDDEN = "***"
_SECRET = r"passw|pwd|secret|token|api.?key|access.?key|credential|cookie|authorization|signature"
_SECRET_NAME = re.compile(rf"{_SECRET}|(?<![a-z])(pass|pw|pin)(?![a-z])", re.IGNORECASE)
# These also name a year's session of a parliament, or the field to sort by.
_DOUBTFUL_NAME = re.compile(r"session|(?<![a-z])(key|auth)(?![a-z])", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"sort|order|group", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r"\d{1,4}([-/]\d{1,4})?")
_SECRET_INSIDE = re.compile(rf"""({_SECRET})\w*["']?\s*:""", re.IGNORECASE)  # JSON, or a header.
_PARAMETER = re.compile(r"([?&;]([^=&;\s]+)=)([^&#\s]*)")
_BARE_PASSWORD = re.compile(r"^([^:/\s]+:)[^/\s]+@")


def without_secrets(arguments: Mapping[str, object]) -> dict[str, str]:
    """So a new password or token makes no new series of runs."""
    return {
        name: HIDDEN
        if is_secret(name, str(value)) or _SECRET_INSIDE.search(redact(str(value)))
        else _BARE_PASSWORD.sub(r"\1***@", scrubbed(value))
        for name, value in arguments.items()
        if name != "_job"
    }


def scrubbed(value: object) -> str:
    """Text without the passwords and the secret parameters of its URLs."""
    text = redact(str(value))
    if "=" not in text:
        return text
    return _PARAMETER.sub(lambda m: m[1] + HIDDEN if is_secret(m[2], m[3]) else m[0], text)


def is_secret(name: str, value: str) -> bool:
    is_plain = _PLAIN_NAME.search(name) or _PLAIN_VALUE.fullmatch(value)
    return bool(_SECRET_NAME.search(name) or (_DOUBTFUL_NAME.search(name) and not is_plain))
