"""What sets a request apart from others with its fingerprint: headers, a proxy, meta, a user.

A trait's name is a header's in lower case, or starts with `meta:`, `session:` or `token:`. Its
value is a hash, unless it is known to hold no secret.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from scrapy import Request
from scrapy.http import Headers
from scrapy.settings import BaseSettings, default_settings

from crawlproj.cache.keys.words import CREDENTIAL, CSRF, digest, looks_generated
from crawlproj.cache.notes import note, notes_of
from crawlproj.utils.settings import ignored_parameters, read_names

Traits = dict[str, str]

AFTER = "session:after"  # The steps above the request.
ACTIONS = "session:actions"  # Those of its cookie jar. The key holds only the first word.
LOGIN = "session:login"  # What format version 2 had in place of that.
SESSION = (AFTER, ACTIONS, LOGIN)
REPEAT = "session:repeat"  # Which of a crawl's requests for the page it is, from the second on.
USER = frozenset({"authorization", "cookie", "meta:cookiejar", "meta:cache_identity"})
ONE_OFF = "~"  # Starts a value that may be a time or a random id, and so never come again.
KEY_META = (
    "playwright",
    "playwright_context",
    "playwright_context_kwargs",
    "playwright_page_goto_kwargs",
    "playwright_page_init_callback",
    "playwright_page_methods",
    "pyppeteer",
    "splash",
    "zyte_api",
    "zyte_api_automap",
)
_PROXY = "meta:proxy"
# About the client, the connection or this one message. The last two are read apart from the rest.
_UNIMPORTANT = re.compile(
    r"referer|origin|user-agent|accept-encoding|connection|keep-alive|te|dnt|priority|date|sec-.*"
    r"|upgrade-insecure-requests|cache-control|pragma|content-(length|type)|baggage|.*trace.*"
    r"|.*(request|correlation)-?id|idempotency-key|cookie|authorization"
)
_READABLE = re.compile(r"accept(-charset|-language)?|range|x-requested-with")
_USUAL = Headers(default_settings.DEFAULT_REQUEST_HEADERS)


class TraitReader:
    def __init__(self, settings: BaseSettings) -> None:
        self.ignored = ignored_parameters(settings)
        self._key_meta = frozenset(read_names(settings, "HTTPCACHE_KEY_META", KEY_META))
        self._has_jar = settings.getbool("COOKIES_ENABLED")
        defaults = settings.getdict("DEFAULT_REQUEST_HEADERS")
        self._defaults = Headers({name: v for name, v in defaults.items() if v is not None})
        self._base = dict(_header_traits(self._defaults, Headers()))
        self._own: WeakKeyDictionary[Request, Traits] = WeakKeyDictionary()

    def note_arrival(self, request: Request) -> None:
        """Note the headers and the proxy that the spider chose, before any middleware has a say."""
        own = self._present(request)
        # A retry or a redirect is a copy of a request that has been through the middlewares.
        for name, (after, before) in notes_of(request).get("changed", {}).items():
            if own.get(name) == after:
                del own[name]
                own |= {} if before is None else {name: before}
        if own:
            self._own[request] = own

    def note_changes(self, request: Request) -> None:
        """Note what the middlewares have done, so that a copy of `request` gets the same traits."""
        if present := self._present(request):
            own = self._own.get(request, {})
            changed = {
                n: [value, own.get(n)] for n, value in present.items() if value != own.get(n)
            }
            note(request, changed=changed)

    def of(self, request: Request) -> Traits:
        traits, meta, headers = (
            self._base | self._own.get(request, {}),
            request.meta,
            request.headers,
        )
        for name in self._key_meta.intersection(meta):
            value = meta[name]
            # scrapy-playwright writes its default context into the meta.
            if (
                value is not None
                and value is not False
                and (name, value) != ("playwright_context", "default")
            ):
                traits[f"meta:{name}"] = "true" if value is True else digest(_spelled(value))
                if "#" in request.url:  # A browser runs the page's own router.
                    traits["meta:#"] = digest(request.url.partition("#")[2])
        for name in ("cookiejar", "cache_identity"):
            if meta.get(name) is not None:
                traits[f"meta:{name}"] = digest(meta[name])
        if authorization := headers.getlist(b"Authorization"):
            traits["authorization"] = digest(authorization)
        # The jar's own Cookie header changes from session to session, so it is left out.
        by_hand = not self._has_jar or meta.get("dont_merge_cookies")
        written = sorted(self._kept(sent_cookies(request)).items()) if by_hand else []
        if (given := self.given_cookies(request)) or written:
            traits["cookie"] = digest(given, written)
        return self.without_ignored(traits)

    def given_cookies(self, request: Request) -> str:
        """A hash of `cookies=`. A redirect drops that argument, though the jar still sends them."""
        if not request.cookies:
            return notes_of(request).get("cookies", "")
        kept = sorted(map(repr, self._kept(dict(cookie_pairs(request))).items()))
        return digest(kept) if kept and "cookie" not in self.ignored else ""

    def without_ignored(self, traits: Traits) -> Traits:
        return {
            n: v for n, v in traits.items() if v and n.removeprefix("meta:") not in self.ignored
        }

    def _kept(self, cookies: Mapping[Any, Any]) -> dict[Any, Any]:
        return {name: v for name, v in cookies.items() if str(name).lower() not in self.ignored}

    def _present(self, request: Request) -> Traits:
        present = dict(_header_traits(request.headers, self._defaults))
        if proxy := request.meta.get("proxy"):
            present[_PROXY] = digest(proxy)  # With its user name, which often chooses the country.
        return present


def lasting_traits(traits: Traits | None) -> Traits:
    """Those that stay the same when a later crawl, in another session, asks for the page."""
    passing = (*SESSION, REPEAT)
    pairs = (traits or {}).items()
    return {n: v for n, v in pairs if n not in passing and not v.startswith(ONE_OFF)}


def is_personal(name: str) -> bool:
    """Whether a trait of this name tells one user from another."""
    return name in USER or (name != _PROXY and bool(CREDENTIAL.search(name)))


def cookie_pairs(request: Request) -> list[tuple[Any, Any]]:
    cookies = request.cookies
    if isinstance(cookies, dict):
        return list(cookies.items())
    return [(cookie.get("name"), cookie.get("value")) for cookie in cookies]


def sent_cookies(request: Request) -> dict[str, str]:
    header = b";".join(request.headers.getlist(b"Cookie")).decode("latin-1")
    return dict(split_cookie(pair) for pair in header.split(";") if pair.strip())


def split_cookie(line: str) -> tuple[str, str]:
    """The name and the value in a Set-Cookie line."""
    name, _, value = line.partition(";")[0].partition("=")
    return name.strip(), value.strip()


def cookie_identity(lines: list[bytes]) -> str:
    return hashlib.sha256(b"; ".join(lines)).hexdigest()


def _header_traits(headers: Headers, defaults: Headers) -> Iterator[tuple[str, str]]:
    for raw_name in headers:
        if (name := _important(raw_name)) and (lines := headers.getlist(raw_name)) != dict.get(
            defaults, raw_name
        ):
            yield name, "" if lines == dict.get(_USUAL, raw_name) else _header_value(name, lines)


@lru_cache(256)
def _important(raw_name: bytes) -> str:
    name = raw_name.decode("latin-1").lower()
    return "" if _UNIMPORTANT.fullmatch(name) or CSRF.search(name) else name


def _header_value(name: str, lines: list[bytes]) -> str:
    value = b", ".join(lines).decode("latin-1")
    if CREDENTIAL.search(name):
        return digest(value)
    if _READABLE.fullmatch(name) or (value.isdigit() and len(value) < 4):
        return f"={value}"
    return ONE_OFF * (
        len(value) >= 8 and looks_generated(value) and any(map(str.isdigit, value))
    ) + digest(value)


def _spelled(value: Any) -> str:
    """The same text in every run, which `repr` is not: it holds addresses."""

    def plain(thing: Any) -> Any:
        if isinstance(thing, Mapping):
            return sorted(
                ([str(key), plain(each)] for key, each in thing.items()), key=lambda p: p[0]
            )
        if isinstance(thing, list | tuple):
            return list(map(plain, thing))
        if isinstance(thing, set | frozenset):
            return sorted(map(_spelled, thing))
        if hasattr(thing, "__qualname__"):
            return thing.__qualname__
        if hasattr(thing, "__dict__") and not isinstance(thing, str | Enum):
            # A PageMethod is given its `result` as the page loads.
            public = {k: v for k, v in vars(thing).items() if k != "result" and k[0] != "_"}
            return [type(thing).__name__, plain(public)]
        return thing

    return json.dumps(plain(value), default=repr)
