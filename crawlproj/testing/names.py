"""Writes a request as one line, by which a fixture knows it."""

import hashlib
from collections.abc import Callable

from scrapy import Request
from scrapy.settings import BaseSettings

from crawlproj.cache.keys import fields
from crawlproj.cache.keys.words import PASSWORD
from crawlproj.testing.dummies import Dummies, is_credential, is_secret_name
from crawlproj.utils.secrets import scrubbed
from crawlproj.utils.settings import ignored_parameters
from crawlproj.utils.text import redact
from crawlproj.utils.times import mask_times

_LONGEST_BODY = 500


def secret_parts(request: Request) -> list[str]:
    """The fields and headers whose values a fixture does not know, but that a site may need."""
    parts = [
        f"the field {n}" for n, value in fields.all_fields(request) if is_secret_name(n, value)
    ]
    for raw_name, lines in request.headers.items():
        if lines and is_credential(name := raw_name.decode("latin-1")):
            scheme = (
                lines[-1].decode("latin-1").rpartition(" ")[0] if name == "Authorization" else ""
            )
            parts.append(f"the header {name} {scheme if scheme.isalpha() else ''}".strip())
    return parts


class RequestNames:
    def __init__(
        self, settings: BaseSettings, dummies: Dummies, started: float, ended: float
    ) -> None:
        self._ignored = ignored_parameters(settings)
        self._dummies, self._span = dummies, (started, ended)

    def exact(self, request: Request) -> str:
        """With dummies for its secrets."""
        return self._line(request, lambda name: bool(PASSWORD.search(name)))

    def loose(self, request: Request) -> str:
        """Without its secrets and its readings of the clock, which may differ in a replay."""
        secret = {n for n, value in fields.all_fields(request) if is_secret_name(n, value)}
        line = scrubbed(self._line(request, lambda name: name in secret or name == "nonce"))
        return mask_times(line, *self._span, "TIME")

    def _line(self, request: Request, is_left_out: Callable[[str], bool]) -> str:
        def drop(name: str) -> bool:
            return name.lower() in self._ignored or is_left_out(name)

        url = self._dummies.in_text(request.url.partition("#")[0])
        if request.body:
            request = request.replace(body=self._dummies.in_bytes(request.body))
        url, body = fields.without_parameters(url, drop), fields.read_body(request, drop).normal
        text = body.decode(errors="backslashreplace")
        if len(text) > _LONGEST_BODY:
            text = f"{text[:_LONGEST_BODY]}... {hashlib.sha256(body).hexdigest()[:16]}"
        return f"{request.method} {redact(url)} {text}".rstrip()
