"""Reads the bodies in a HAR file, in each of the ways that programs write them."""

import base64
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote_to_bytes, urlencode

# Reads a file that lies beside the HAR, or with it in a zip. It raises ValueError if there is none.
Attached = Callable[[str], bytes]

_BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]*[=\r\n]*")
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_BOUNDARY = "har-params"


def read_body(content: dict[str, Any], length: int, attached: Attached) -> tuple[bytes, bool]:
    """Also return whether the program had decoded it to text, which is now in UTF-8.

    `length` is the Content-Length of a body that was not compressed, or 0.
    """
    text, size = content.get("text") or "", content.get("size", -1)
    if not text and content.get("_file"):
        body = attached(content["_file"])
        is_utf_8 = not body.isascii() and body.decode(errors="ignore").encode() == body
        return body, is_utf_8  # Playwright saves text in UTF-8, whatever the page says.
    plain = text.encode(errors="replace")
    # Some programs mark every body as base64. Its size, or its characters, then say otherwise.
    if content.get("encoding") != "base64" or len(plain) in (size, length):
        return plain, True
    if _BASE64.fullmatch(text):
        return base64.b64decode(text + "==", altchars=b"-_"), False
    if size > 0 and size == len("".join(text.split()).rstrip("=")) * 3 // 4:
        raise ValueError("its base64 is damaged")
    return plain, True


def request_body(
    sent: dict[str, Any], kind: str, length: int, attached: Attached
) -> tuple[bytes, str]:
    """The body of a `postData`, and its type. `length` is the request's Content-Length, or 0."""
    body = read_body(sent, length, attached)[0]
    pairs = [(each["name"], each.get("value") or "") for each in sent.get("params") or ()]
    if body or not pairs:
        return body, kind
    if kind.lower().startswith("multipart/form-data"):
        parts = "".join(map(_form_part, sent["params"]))
        return f"{parts}--{_BOUNDARY}--\r\n".encode(), f"multipart/form-data; boundary={_BOUNDARY}"
    # The format does not say whether they are decoded. The length tells, or else an escape.
    as_they_are = "&".join(f"{name}={value}" for name, value in pairs)
    is_encoded = len(as_they_are) == length if length else bool(_ESCAPE.search(as_they_are))
    if is_encoded:
        pairs = [(_unquoted(name), _unquoted(value)) for name, value in pairs]
    return urlencode(pairs).encode(), kind


def _unquoted(text: str) -> bytes:
    """The form may have been in any charset."""
    return unquote_to_bytes(text.replace("+", " "))


def _form_part(parameter: dict[str, Any]) -> str:
    head = f'Content-Disposition: form-data; name="{parameter["name"]}"'
    if file_name := parameter.get("fileName"):
        head += f'; filename="{file_name}"'
    if kind := parameter.get("contentType"):
        head += f"\r\nContent-Type: {kind}"
    return f"--{_BOUNDARY}\r\n{head}\r\n\r\n{parameter.get('value') or ''}\r\n"
