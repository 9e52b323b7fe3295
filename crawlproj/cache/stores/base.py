"""What every store does."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import Self, TypeVar

from crawlproj.cache.entry import KEY_SIZE, CallbackRecord, DictionaryInfo, Info, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.utils.errors import SetupError

VERSION = 3
BATCH = 500
HEAD = 36  # That much of an entry holds its checksum.

T = TypeVar("T")
_BLANK = Info(b"", "", "", 0, 0.0, 0.0, 0, 0, b"")


class Shelf(ABC):
    """Keeps blobs under keys, and judges nothing: expired entries are returned like any other.

    Methods raise `CacheDamaged` for damage, `CacheUnavailable` for an outage and `CacheError` if
    a server refuses. A method that takes a sequence is given about `BATCH` values at most.
    """

    @abstractmethod
    async def get(self, refs: Sequence[Ref]) -> list[bytes | None]: ...

    @abstractmethod
    async def put(self, info: Info, blob: bytes) -> None:
        """Insert or replace atomically. The page's callback records stay."""

    @abstractmethod
    async def swap(self, info: Info, blob: bytes, old: bytes | None) -> bool:
        """Like `put`, but only if `get` would give `old`, judged by its first `HEAD` bytes."""

    @abstractmethod
    async def delete(self, refs: Sequence[Ref]) -> None:
        """Delete the entries and their callback records."""

    @abstractmethod
    def scan(self) -> AsyncIterator[Info]:
        """List the entries in flat memory, holding no lock while the caller works."""

    async def scan_from(self, skipped: int) -> AsyncIterator[Info]:
        """`scan` without its first entries."""
        async for info in self.scan():
            if (skipped := skipped - 1) < 0:
                yield info

    @abstractmethod
    async def starting_with(self, prefix: Ref) -> list[Info]:
        """The entries whose keys start with `prefix.key`, which has `FAMILY_SIZE` bytes or more."""


class Store(Shelf):
    """The shelf of current pages, with their versions, dictionaries and the runs' exchanges."""

    name: str  # For messages: it holds no password.
    history: Shelf  # Format version 1 has none.
    exchanges: Shelf  # Versions 1 and 2 have none.
    version = VERSION  # As `open` found it.
    remote = False
    compress = True

    @abstractmethod
    async def open(self) -> None:
        """Connect, and create a missing store. Calling it again tests the connection."""

    @abstractmethod
    async def close(self) -> None: ...

    async def upgrade(self) -> None:
        """Make a store of an earlier format version ready for entries of this one."""
        if self.version < VERSION:
            await self.set_up()
            self.version = VERSION

    async def has_version(self, version: int) -> bool:
        """Whether the store has the shelves of that format version."""
        if self.version < version:
            await self.open()  # A writer may have upgraded it since.
        return self.version >= version

    async def set_up(self) -> None:
        """Create what is missing, and last of all raise the version. Safe to stop or repeat."""
        return

    @abstractmethod
    async def add_records(self, records: Sequence[CallbackRecord]) -> None:
        """For copies of earlier formats. Each replaces one with its key, spider and callback."""

    @abstractmethod
    async def records(self, keys: Sequence[bytes]) -> list[CallbackRecord]: ...

    @abstractmethod
    async def put_dictionary(self, name: bytes, data: bytes, used: float) -> None: ...

    @abstractmethod
    async def get_dictionary(self, name: bytes) -> bytes | None: ...

    @abstractmethod
    async def dictionaries(self) -> list[DictionaryInfo]: ...

    @abstractmethod
    async def delete_dictionary(self, name: bytes, unused_since: float) -> None:
        """Delete it, unless it has been stored again after `unused_since`."""

    def is_missing(self) -> bool:
        """Whether `open` would have to create a file or folder."""
        return False

    async def set_retention(self, seconds: float) -> None:
        """Tell a server that deletes by itself how long to keep entries. 0 is for ever."""
        return

    async def compact(self) -> None:
        """Give the space of deleted entries back to the system."""
        return

    async def repack(self) -> None:
        """Like `compact`, after most entries have shrunk."""
        await self.compact()

    async def faults(self) -> list[str]:
        """Describe damage to the store's own structure."""
        try:
            await self.open()
        except CacheDamaged as error:
            return [str(error)]
        return []

    async def rebuild(self) -> None:
        """Mend what `faults` reports, keeping every entry that can be read."""
        return

    async def __aenter__(self) -> Self:
        try:
            await self.open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


def listed_info(values: Sequence[object]) -> Info:
    """Blanks stand in for damaged fields, so that `verify` still finds the entry by its key."""
    pairs = zip(values, _BLANK, strict=True)
    return Info._make(value if isinstance(value, type(blank)) else blank for value, blank in pairs)


def check_version(name: str, version: object) -> int:
    if not isinstance(version, int) or version < 1:
        raise CacheDamaged(f"{name} has no readable format version")
    if version > VERSION:
        raise SetupError(
            f"The cache at {name} has format version {version}, newer than the {VERSION} that this "
            "release reads. Upgrade crawlproj to use it. It has been left untouched."
        )
    return version


def key_range(prefix: Ref) -> tuple[bytes, bytes]:
    """The first and the last key that start so."""
    return prefix.key.ljust(KEY_SIZE, b"\0"), prefix.key.ljust(KEY_SIZE, b"\xff")


def same_head(blob: bytes | None, other: bytes | None) -> bool:
    return (blob and blob[:HEAD]) == (other and other[:HEAD])


async def batches(values: AsyncIterator[T]) -> AsyncIterator[list[T]]:
    batch = []
    async for value in values:
        batch.append(value)
        if len(batch) >= BATCH:
            yield batch
            batch = []
    if batch:
        yield batch
