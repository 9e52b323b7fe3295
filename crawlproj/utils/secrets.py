"""Hides the secrets among a spider's arguments and a URL's parameters."""

import re
from collections.abc import Collection, Mapping
from urllib.parse import unquote_plus

from crawlproj.utils.text import redact

HIDDEN = "***"
_SECRET = (
    r"passw|pwd|secret|token|api.?key|access.?key|credential|cookie|authorization|signature"
    r"|bearer|jwt"
)
_SECRET_NAME = re.compile(rf"{_SECRET}|(?<![a-z])(pass|pw|pin)(?![a-z])", re.IGNORECASE)
# These also name a year's session of a parliament, or the field to sort by.
_DOUBTFUL_NAME = re.compile(r"session|(?<![a-z])(key|auth)(?![a-z])", re.IGNORECASE)
# A weather service's key, but in an app store the number of an app.
_APP_ID, _APP_NUMBER = re.compile(r"(?<![a-z])app.?id(?![a-z])", re.IGNORECASE), r"\d{1,10}"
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
    }


def scrubbed(value: object, ignored: Collection[str] = ()) -> str:
    """Text without its URLs' passwords, secret parameters and `ignored` ones, in lower case."""

    def hidden(found: re.Match[str]) -> str:
        is_hidden = is_secret(found[2], found[3]) or unquote_plus(found[2]).lower() in ignored
        return found[1] + HIDDEN if is_hidden else found[0]

    text = redact(str(value))
    return _PARAMETER.sub(hidden, text) if "=" in text else text


def is_secret(name: str, value: str) -> bool:
    if _APP_ID.search(name) and not re.fullmatch(_APP_NUMBER, value):
        return True
    is_plain = _PLAIN_NAME.search(name) or _PLAIN_VALUE.fullmatch(value)
    return bool(_SECRET_NAME.search(name) or (_DOUBTFUL_NAME.search(name) and not is_plain))
