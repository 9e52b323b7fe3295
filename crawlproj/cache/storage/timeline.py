"""One page's versions, as the store listed them at one moment.

An earlier version is a delta against the body of a later one, which it names by its hash. So a
version can be put in anywhere, and the oldest can be dropped, with no other one rewritten.
"""

import hashlib
import math
import struct
from collections import Counter, defaultdict
from collections.abc import MutableMapping
from contextlib import suppress
from functools import cached_property

from crawlproj.cache.entry import FAMILY_SIZE, Entry, Info, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.storage import codec
from crawlproj.cache.stores.base import Shelf

# The most versions that need one record, itself included. It also bounds the time to read one.
LONGEST_CHAIN = 32
_TAG = 4  # That much of its body's hash is in a version's key.


def family_of(page: Ref) -> Ref:
    """The start of the keys of the page's earlier versions."""
    return Ref(hashlib.sha256(page.key).digest()[:FAMILY_SIZE], page.url)


class Timeline:
    def __init__(
        self,
        shelf: Shelf,
        page: Ref,
        current: Entry | None,
        listed: list[Info],
        bodies: MutableMapping[bytes, bytes],
    ) -> None:
        """`current` is None if it is missing or damaged. `bodies` remembers what was decoded."""
        self._shelf, self.page, self.current, self._bodies = shelf, page, current, bodies
        self.top = Info.of(page.key, current, b"", b"") if current else None
        self.versions: list[Info] = []  # Newest first, starting with `top`.
        self.stranded: list[Info] = []  # What they need has gone.
        self.doubles: list[Info] = []  # Left by a writer that was killed, or lost a race.
        self._bases: dict[bytes, Info] = {}
        self._roots: dict[bytes, bytes] = {}
        self._link(listed)
        self.has_spares = len(listed) > len(self.earlier) + len(self.stranded)

    @property
    def earlier(self) -> list[Info]:
        return self.versions[1:] if self.top else self.versions

    def at(self, when: float) -> Info | None:
        """The last version that was first seen by then, even one that can't be read."""
        if self.top and self.top.stored <= when:
            return self.top
        begun = [info for info in (*self.earlier, *self.stranded) if info.stored <= when]
        return max(begun, key=lambda info: info.stored, default=None)

    def nearest(self, when: float, body_name: bytes = b"") -> Info | None:
        """The version that was seen closest to that time, among those with that body if named."""
        versions = self._by_tag.get(body_name[:_TAG], []) if body_name else self.versions
        return min(versions, key=lambda i: max(i.stored - when, when - i.validated), default=None)

    def base_of(self, info: Info) -> Info | None:
        return self._bases.get(info.key)

    def has_room_on(self, base: Info, more: int = 1) -> bool:
        return self.chain_length(base) + more <= LONGEST_CHAIN

    def chain_length(self, info: Info) -> int:
        return Counter(self._roots.values())[self._roots[info.key]]

    async def read(self, info: Info) -> Entry:
        if info.key == self.page.key and self.current:
            return self.current
        if info.key not in self._roots:
            raise CacheDamaged("the later version that it is stored against has gone")
        chain, body = [info], None
        while base := self.base_of(chain[-1]):
            is_top = base is self.top and self.current
            if (body := is_top.body if is_top else self._bodies.get(base.key)) is not None:
                break
            chain.append(base)
        chain.reverse()
        for link, blob in zip(chain, await self._shelf.get([i.ref for i in chain]), strict=True):
            if blob is None:
                raise CacheDamaged("an earlier version has gone")
            codec.check(link.key, blob)
            entry = codec.decode_version(blob, link.url, body)
            body = entry.body
            self._remember(link, body)
        if entry.stored != info.stored:  # It would pass for the version of another time.
            raise CacheDamaged("its listing does not match its content")
        return entry

    async def with_body(self, name: bytes) -> Entry | None:
        """A version whose body has a name that starts so."""
        for info in self._by_tag.get(name[:_TAG], ()):
            if codec.name_of((entry := await self.read(info)).body).startswith(name):
                return entry
        return None

    @cached_property
    def _by_tag(self) -> dict[bytes, list[Info]]:
        versions = defaultdict(list)
        if self.top and self.current:
            versions[codec.name_of(self.current.body)[:_TAG]].append(self.top)
        for info in self.earlier:
            versions[_tag(info)].append(info)
        return versions

    async def write(self, entry: Entry, base: bytes | None) -> Info:
        """Store an earlier version as a delta against the body `base`, or else whole."""
        payload = codec.payload(entry)
        frame, needs = codec.pack_version(payload, entry.url, base)
        rest = hashlib.sha256(struct.pack("!d", entry.stored) + needs).digest()[:4]
        key = family_of(self.page).key + codec.name_of(entry.body)[:_TAG] + rest
        blob = codec.seal_packed(key, frame, len(payload), needs)
        await self._shelf.put(info := Info.of(key, entry, blob, needs), blob)
        self._remember(info, entry.body)
        return info

    def _remember(self, info: Info, body: bytes) -> None:
        with suppress(ValueError):  # It is larger than all that may be remembered.
            self._bodies[info.key] = body

    def _link(self, listed: list[Info]) -> None:
        """Give each delta the nearest later version that has the body which it needs."""
        holders: dict[bytes, Info] = {}
        waiting: defaultdict[tuple[float, bytes], list[Info]] = defaultdict(list)
        for info in sorted(listed, key=lambda info: -info.stored):
            waiting[info.stored, _tag(info)].append(info)

        def take(info: Info, tag: bytes, base: Info | None) -> None:
            self._roots[info.key] = self._roots[base.key] if base else info.key
            if base:
                self._bases[info.key] = base
            holders[tag] = info
            self.versions.append(info)

        def distance(info: Info) -> float:
            """Of two records of one version, every process must keep the same one."""
            base = holders.get(info.dictionary[:_TAG])
            return base.stored if base else math.inf if info.dictionary else -math.inf

        if self.top and self.current:
            take(self.top, tag := codec.name_of(self.current.body)[:_TAG] if listed else b"", None)
            # A writer stores the old copy as a version before it replaces it.
            waiting.pop((self.top.stored, tag), None)
        left = None
        # More than one round only if a clock was ahead, so that a delta seems later than its base.
        while waiting and len(waiting) != left:
            left = len(waiting)
            for version, records in list(waiting.items()):
                if distance(best := min(records, key=distance)) < math.inf:
                    take(best, version[1], holders.get(best.dictionary[:_TAG]))
                    self.doubles += [info for info in waiting.pop(version) if info is not best]
        self.stranded = [info for records in waiting.values() for info in records]


def _tag(info: Info) -> bytes:
    return info.key[FAMILY_SIZE : FAMILY_SIZE + _TAG]
