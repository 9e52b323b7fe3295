"""The records that the cache keeps."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

_TELLING = re.compile(
    r"^(Content-(Type|Range)|Location|Link|Refresh)$"
    r"|\b(Total|Totalpages|Pages|Next|Cursor|Pagination)\b"
)


@dataclass(slots=True, kw_only=True)
class Entry:
    """One response, with what is needed to tell whether it answers a request."""

    url: str
    response_url: str
    method: str = "GET"
    request_body_hash: str = ""  # Empty if the request had no body.
    anonymous: bool = False  # Only such a page may become a dictionary.
    status: int = 200
    headers: list[tuple[str, str]] = field(default_factory=list)  # Bytes, read as Latin-1.
    vary: dict[str, str] = field(default_factory=dict)
    kind: str = "binary"
    encoding: str | None = None
    protocol: str | None = None
    stored: float  # When this answer was first seen.
    validated: float  # When it was last seen.
    sightings: list[float] = field(default_factory=list)  # Imported captures between those two.
    ended: float = 0  # When another answer took its place, if one has.
    ip_address: str | None = None
    flags: list[str] = field(default_factory=list)  # Those that say the body is not whole.
    # What sets the request apart from others with its fingerprint. None if nobody recorded it.
    traits: dict[str, str] | None = field(default_factory=dict)
    step: str = ""  # "kind:name", if the answer changed the session.
    no_reuse: str = ""  # Why only a replay may use it: a key of `policy.CAUSES`.
    run: str = ""  # The start of the id of the run that last downloaded it.
    put_in: float = 0  # When the user did that, by `cache import` or `open_cache`.
    repeats: int = 0  # Only format version 2 wrote it, and only `legacy` reads it.
    outdated: bool = False  # Whether a sitemap has since said that the page has changed.
    lastmod: float = 0  # The last such time that was acted on.
    # Worked out from its versions: when it was first seen, and then when its visible text changed.
    changes: list[float] = field(default_factory=list)
    body: bytes = b""

    def is_same_answer(self, other: "Entry") -> bool:
        """Other headers, such as Date, differ on every download and make no new version."""
        mine, theirs = ((e.status, e.flags, e.body, e.telling_headers()) for e in (self, other))
        return mine == theirs

    def telling_headers(self) -> list[tuple[str, str]]:
        """Those that say how to read the body or where to go on, as in a paged API."""
        return sorted(pair for pair in self.headers if _TELLING.search(pair[0]))

    def header_lines(self, name: str) -> list[str]:
        return [value for key, value in self.headers if key == name]

    @property
    def media_type(self) -> str:
        return (self.header("Content-Type") or "").partition(";")[0].strip().lower()

    def header(self, name: str) -> str | None:
        """The last value of a header. Names are kept in title case."""
        return next((value for key, value in reversed(self.headers) if key == name), None)


KEY_SIZE = 20
# The keys of a page's variants start with a part of its fingerprint and this mark.
VARIANT_MARK = b"\x00var"
FAMILY_SIZE = 12


def is_variant(key: bytes) -> bool:
    return key.endswith(VARIANT_MARK, 0, FAMILY_SIZE)


class Ref(NamedTuple):
    """Finds an entry. The key identifies it; the file store also needs the URL, for its path."""

    key: bytes
    url: str

    def as_json(self) -> list[str]:
        return [self.key.hex(), self.url]

    @classmethod
    def parse(cls, as_json: list[str]) -> "Ref":
        return cls(bytes.fromhex(as_json[0]), as_json[1])


class Info(NamedTuple):
    """What a store can list about an entry without reading its body."""

    key: bytes
    url: str
    method: str
    status: int
    stored: float
    validated: float
    raw_size: int
    stored_size: int
    dictionary: bytes  # Empty if it needs none. For an earlier version, the body that it needs.

    @property
    def ref(self) -> Ref:
        return Ref(self.key, self.url)

    @classmethod
    def of(cls, key: bytes, entry: Entry, blob: bytes, dictionary: bytes) -> "Info":
        times, sizes = (entry.stored, entry.validated), (len(entry.body), len(blob))
        return cls(key, entry.url, entry.method, entry.status, *times, *sizes, dictionary)


class CallbackRecord(NamedTuple):
    """How format versions 1 and 2 said that a callback was given a page. `legacy` reads it."""

    key: bytes
    spider: str
    callback: str
    run: float  # When that crawl began. A page's latest crawl outranks its earlier ones.
    needs: str  # A line for each thing that the request had: its name, or `name=value`.


class DictionaryInfo(NamedTuple):
    name: bytes
    size: int
    used: float


def short_id(key: bytes) -> str:
    """The end of the key, since the variants of a page share its start."""
    return key.hex()[-8:]
