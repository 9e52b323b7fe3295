"""A request's keys."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from scrapy import Request
from scrapy.settings import BaseSettings
from scrapy.utils.request import RequestFingerprinterProtocol

from crawlproj.cache.entry import FAMILY_SIZE, VARIANT_MARK, Ref
from crawlproj.cache.keys import fields, v1
from crawlproj.cache.keys.traits import ACTIONS, ONE_OFF, REPEAT, SESSION, USER, TraitReader, Traits
from crawlproj.cache.keys.words import CSRF, PASSWORD, TOKEN, digest
from crawlproj.cache.notes import note
from crawlproj.utils.text import redact

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})


@dataclass
class Address:
    """Where a request's answer is kept, and may be found."""

    url: str  # As it is stored, without its secrets.
    fingerprint: bytes
    traits: Traits
    old_key: bytes  # In format version 1.
    ignored: dict[str, str]  # The request's values of HTTPCACHE_IGNORED_PARAMETERS.
    is_anybodys: bool = False  # Whether it has no credentials, and none of those values.

    @cached_property
    def ref(self) -> Ref:
        return self.variant() if self.traits else self.plain

    @property
    def ignored_names(self) -> str:
        return ",".join(sorted(self.ignored))

    @property
    def plain(self) -> Ref:
        return Ref(self.fingerprint, self.url)

    @property
    def old(self) -> Ref:
        return Ref(self.old_key, self.url)

    @property
    def imported(self) -> Ref:
        """For another program's capture, which does not tell what the spider chose."""
        if self.ignored:  # The old key would hold the very values that are to make no difference.
            return self.ref
        return self.plain if self.is_anybodys else self.old

    @property
    def family(self) -> Ref:
        """The start of the keys of every variant."""
        return Ref(self.fingerprint[: FAMILY_SIZE - len(VARIANT_MARK)] + VARIANT_MARK, self.url)

    @property
    def kin(self) -> Ref:
        """The start of the keys of the variants that differ only in session and one-off values."""
        lasting = [t for t in self._chosen() if not t[1].startswith(ONE_OFF)]
        return Ref(self.family.key + self._hash(lasting), self.url)

    @cached_property
    def name(self) -> str:
        """The same for a request and its repeat, even if the session has moved on."""
        chosen = self._chosen() if self.traits else None
        return digest(self.fingerprint, chosen) if chosen else self.fingerprint[:8].hex()

    def variant(self, slot: object = 0) -> Ref:
        """A copy after other actions takes the place of this one, or each run would add some."""
        traits = self.traits
        if ACTIONS in traits:
            traits = traits | {ACTIONS: traits[ACTIONS].partition(" ")[0]}
        return Ref(self.kin.key + self._hash((slot, sorted(traits.items()))), self.url)

    def repeated(self, number: int) -> "Address":
        """For a crawl's second or later request for the page."""
        return replace(self, traits=self.traits | {REPEAT: f"={number}"})

    def _chosen(self) -> list[tuple[str, str]]:
        return sorted(trait for trait in self.traits.items() if trait[0] not in (*SESSION, REPEAT))

    def _hash(self, value: object) -> bytes:
        return hashlib.sha256(self.fingerprint + ascii(value).encode()).digest()[:4]


class Keys:
    def __init__(self, fingerprinter: RequestFingerprinterProtocol, settings: BaseSettings) -> None:
        self._fingerprint = fingerprinter.fingerprint
        self._has_jar = settings.getbool("COOKIES_ENABLED")
        self.traits = TraitReader(settings)

    def address(
        self, request: Request, session: Traits | None = None, labels: dict[str, str] | None = None
    ) -> Address:
        """`labels` stand in for the fields and headers of those names, which hold tokens."""
        raw = self._fingerprint(request)
        normal, ignored = self._normal(request, labels or ())
        traits = self.traits.of(request)
        for name, label in labels.items() if labels else ():
            if name in traits:
                traits[name] = label
            elif label and not self.is_ignored(name) and not CSRF.search(name):
                traits[f"token:{name}"] = label
        is_anybody = not ignored and USER.isdisjoint(traits)
        return Address(
            _without_secrets(normal),
            v1.sized(raw if normal is request else self._fingerprint(normal)),
            traits | session if session else traits,
            v1.sized(raw) if is_anybody else v1.key_of(request, raw, self._has_jar),
            ignored,
            is_anybody,
        )

    def fingerprint(self, request: Request) -> bytes:
        """That of its address, for a request that has yet to reach the downloader."""
        return v1.sized(self._fingerprint(self._normal(request)[0]))

    def is_ignored(self, name: str) -> bool:
        return name.lower() in self.traits.ignored

    def is_plain(self, ref: Ref) -> bool:
        """Whether `ref` is the key of a GET request for its URL, with no traits."""
        try:
            return v1.sized(self._fingerprint(Request(ref.url))) == ref.key
        except ValueError:
            return False

    def remember_cookies(self, request: Request) -> None:
        """For the redirects made from `request`, which keep its meta and drop its `cookies=`."""
        note(request, cookies=self.traits.given_cookies(request), cookies_v1=v1.cookies_of(request))

    def _normal(
        self, request: Request, tokens: Collection[str] = ()
    ) -> tuple[Request, dict[str, str]]:
        """The request without the parts that carry no meaning, and the ignored values."""
        if not request.body and not self.traits.ignored and not tokens:
            return request, {}

        def is_left_out(name: str) -> bool:
            return self.is_ignored(name) or name.lower() in tokens

        body = fields.read_body(request, lambda name: is_left_out(name) or CSRF.search(name))
        headers = [(name, value) for name, value in request.headers.items() if value]
        named = [(n.decode("latin-1"), v[-1].decode("latin-1")) for n, v in headers]
        everything = [*fields.query_fields(request.url), *body.fields, *named]
        ignored = {name.lower(): value for name, value in everything if self.is_ignored(name)}
        if not ignored and not tokens and body.normal == request.body:
            return request, {}
        normal = Request(
            fields.without_parameters(request.url, is_left_out),
            request.callback,
            request.method,
            [(name, value) for name, value in headers if not is_left_out(name.decode("latin-1"))],
            body.normal,
            meta=request.meta,
            cb_kwargs=request.cb_kwargs,
        )
        if kind := normal.headers.get(b"Content-Type"):  # Some fingerprinters read it.
            normal.headers[b"Content-Type"] = kind.partition(b"boundary=")[0]
        return normal, ignored


def _without_secrets(request: Request) -> str:
    url = redact(request.url)
    if "?" not in url:
        return url
    is_safe = request.method in SAFE_METHODS  # A GET's token is often a page's number.
    return fields.without_parameters(
        url, lambda n: PASSWORD.search(n) or (not is_safe and TOKEN.search(n))
    )
