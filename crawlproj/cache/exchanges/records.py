"""The records that a run leaves in the cache."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from scrapy import Request

from crawlproj.cache.entry import Entry, Info, Ref
from crawlproj.cache.notes import notes_of
from crawlproj.utils.sites import site_of

# downloaded: the site answered.
# cached:     a stored copy answered, perhaps after a 304.
# stale:      an expired copy stood in for a download that failed.
# failed:     the download raised an exception.
# unstored:   the site answered, and the cache was told not to keep that, or could not.
# retried:    the try failed, and the request was sent again, or it got a new token first.
# rebuilt:    the request's page was fetched again, for its callback to build the request anew.
ExchangeOutcome = Literal[
    "downloaded", "cached", "stale", "failed", "unstored", "retried", "rebuilt"
]
NAME_SIZE = 8  # That much of a fingerprint, or of the hash of a body, is recorded.
_MOST_SITES = 20
# With the body, these fields of an entry make a response.
RESPONSE_FIELDS = (
    *("status", "headers", "kind", "encoding", "protocol", "ip_address", "flags"),
    *("response_url", "step"),
)


class Call(NamedTuple):
    """How a request hands its response to the spider."""

    callback: str  # The method's name, and after a `#` that of a CrawlSpider's rule.
    meta: dict[str, Any]  # The keys that Scrapy sets and a callback may read.
    own_data: str  # Names something that the request had and that is not recorded, if any.

    @property
    def label(self) -> str:
        """The spider's own method, for people. It is empty for a request of Scrapy's."""
        method, is_by_rule, rule = self.callback.partition("#")
        if is_by_rule:
            return rule.partition(":")[0] or "a rule"
        return {"": "parse", "NO_CALLBACK": ""}.get(method, method)

    @property
    def is_start(self) -> bool:
        return bool(self.meta.get("is_start_request"))


class Parent(NamedTuple):
    """Where a request comes from. It travels in the request's notes."""

    exchange: str = ""  # The id of the one whose callback, redirect or retry made the request.
    position: int = 0  # Among the unfiltered requests of that callback, which may be alike.

    @classmethod
    def of(cls, request: Request) -> "Parent":
        return cls(*notes_of(request).get("parent", ()))


@dataclass(slots=True, kw_only=True)
class Exchange:
    """One passage of a request through the downloader, and how it ended."""

    part: str
    number: int  # In the order in which the part's requests reached the cache.
    parent: Parent
    method: str
    url: str
    fingerprint: bytes
    traits: dict[str, str]  # The headers, cookies, proxy and session, as the key has them.
    ignored: str = ""  # The names of its parameters that the key leaves out.
    call: Call
    retries: int = 0
    time: float = 0
    outcome: ExchangeOutcome = "unstored"
    is_delivered: bool = False  # Whether the spider got the response, and no middleware took it.
    error: str = ""  # If it failed: the exception's class, a space and its message.
    # If there is a response: the entry's key, the name of the version's body, and the rest.
    key: bytes = b""
    body_name: bytes = b""
    body_size: int = 0
    validated: float = 0
    is_refusal: bool = False  # Whether the entry is a failure that is kept beside the page.
    response: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{self.part}.{self.number}"

    @property
    def has_page(self) -> bool:
        """False if it got no response, or one that is kept apart from the page as a failure."""
        return bool(self.key) and not self.is_refusal

    @property
    def ref(self) -> Ref:
        return Ref(self.key, self.url)

    @property
    def info(self) -> Info:
        times, status = (self.validated, self.validated), self.response["status"]
        return Info(self.key, self.url, self.method, status, *times, self.body_size, 0, b"")

    def entry(self, body: bytes) -> Entry:
        return Entry(
            url=self.url,
            method=self.method,
            traits=self.traits,
            stored=self.validated,
            validated=self.validated,
            body=body,
            **self.response,
        )


@dataclass(kw_only=True)
class Part:
    """One process's share of a run. A run has several if it has workers, or was paused."""

    id: str
    run: str  # The `crawl` of the record of runs, if the project keeps one.
    spider: str
    # Hashes by name. Only crawlproj's commands know the arguments, and the attributes stand in.
    arguments: dict[str, str] | None
    attributes: dict[str, str]
    plan: str
    depth_limit: int
    started: float
    ended: float  # The time of its last exchange.
    order: float = 0  # Like `started`, but past the spider's earlier parts if the clock went back.
    imported: float = 0  # When it came from an export, with its pages.
    reason: str = ""  # Scrapy's close reason. Empty while it runs, and after a kill.
    exchanges: int = 0
    has_gaps: bool = False  # Whether the spider got or gave something that no exchange tells of.
    has_strangers: bool = False  # Whether it shared a queue with workers that are no parts of it.
    volatile_arguments: list[str] = field(default_factory=list)
    sites: dict[str, str] = field(default_factory=dict)  # The first few, each with one URL.
    pipelines: dict[str, bool] = field(default_factory=dict)  # Whether each changed an item.

    def note_site(self, url: str) -> None:
        if len(self.sites) < _MOST_SITES:
            self.sites.setdefault(site_of(url), url)

    def may_have(self, url: str) -> bool:
        return len(self.sites) == _MOST_SITES or site_of(url) in self.sites


@dataclass
class Recording:
    """A run, as the cache knows it."""

    parts: list[Part]  # Oldest first.

    @property
    def first(self) -> Part:
        return self.parts[0]

    @property
    def ended(self) -> float:
        return max(part.ended for part in self.parts)

    @property
    def is_closed(self) -> bool:
        """Whether each part has written all of its exchanges."""
        return all(part.reason for part in self.parts)

    @property
    def is_finished(self) -> bool:
        return any(part.reason == "finished" for part in self.parts)
