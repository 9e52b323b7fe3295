"""A store with one file for each page, in folders that mirror the site."""

import asyncio
import json
import os
import re
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from crawlproj.cache.config import DEFAULT_FILE
from crawlproj.cache.entry import CallbackRecord, DictionaryInfo, Info, Ref
from crawlproj.cache.errors import CacheDamaged, CacheUnavailable
from crawlproj.cache.stores.base import BATCH, VERSION, Store, check_version, same_head
from crawlproj.cache.stores.paths import PAGE_NAME, page_path
from crawlproj.cache.stores.sqlite import SqliteStore
from crawlproj.utils.files import TEMPORARY_SUFFIX, patiently, write_file

_OWN_FOLDER = ".crawlproj"
_DICTIONARY_NAME = re.compile(r"[0-9a-f]{32}")
_LONGEST_LISTING = 1024 * 1024
_ABANDONED_SECS = 3600
_LOCK_SECS = 10


class FileStore(Store):
    """A page's file is one line of JSON for listings, and then the entry."""

    def __init__(self, root: Path, compress: bool = True) -> None:
        self.name, self.compress = str(root), compress
        self._root = root
        self._format = root / _OWN_FOLDER / "format"
        self._dictionaries = root / _OWN_FOLDER / "dictionaries"
        # Most earlier versions are far less than a block, and exchanges belong to no one page.
        self._sqlite = SqliteStore(root / _OWN_FOLDER / DEFAULT_FILE)
        self.history, self.exchanges = self._sqlite.history, self._sqlite.exchanges

    async def open(self) -> None:
        with self._errors():
            if (text := _read(self._format)) is None:
                write_file(self._format, b"%d\n" % VERSION)
            else:
                number = int(text) if text.strip().isdigit() else None
                self.version = check_version(self.name, number)

    async def set_up(self) -> None:
        await self._sqlite.set_up()
        with self._errors():
            write_file(self._format, b"%d\n" % VERSION)

    def is_missing(self) -> bool:
        return not self._format.parent.exists()

    async def close(self) -> None:
        await self._sqlite.close()

    async def get(self, refs: Sequence[Ref]) -> list[bytes | None]:
        with self._errors():
            files = [_read(self._root / page_path(ref)) for ref in refs]
        return [None if data is None else data.partition(b"\n")[2] for data in files]

    async def put(self, info: Info, blob: bytes) -> None:
        listing = info._asdict() | {"key": info.key.hex(), "dictionary": info.dictionary.hex()}
        path, data = self._root / page_path(info.ref), json.dumps(listing).encode() + b"\n" + blob
        with self._errors():
            try:
                write_file(path, data)
            except FileNotFoundError:  # Another process has just removed the empty folder.
                write_file(path, data)

    async def swap(self, info: Info, blob: bytes, old: bytes | None) -> bool:
        from filelock import FileLock

        # Nothing in the block gives way to another task, so the lock is held for a moment only.
        with self._errors(), FileLock(self._format.with_name("lock"), _LOCK_SECS, 0o600):
            if unchanged := same_head((await self.get([info.ref]))[0], old):
                await self.put(info, blob)
        return unchanged

    async def delete(self, refs: Sequence[Ref]) -> None:
        with self._errors():
            for ref in refs:
                self._remove(self._root / page_path(ref))
        with suppress(CacheDamaged):
            await self._sqlite.delete(refs)

    async def scan(self) -> AsyncIterator[Info]:
        with self._errors():
            for number, path in enumerate(self._pages()):
                if info := self._listing(path):
                    yield info
                if number % BATCH == 0:
                    await asyncio.sleep(0)

    async def starting_with(self, prefix: Ref) -> list[Info]:
        with self._errors():
            paths = _walk((self._root / page_path(prefix)).parent)
            start = f"~{prefix.key.hex()}"
            return [info for p in paths if p.name.startswith(start) and (info := self._listing(p))]

    async def add_records(self, records: Sequence[CallbackRecord]) -> None:
        await self._sqlite.add_records(records)

    async def records(self, keys: Sequence[bytes]) -> list[CallbackRecord]:
        return await self._sqlite.records(keys)

    async def put_dictionary(self, name: bytes, data: bytes, used: float) -> None:
        path = self._dictionaries / name.hex()
        with self._errors():
            if _read(path) != data:
                write_file(path, data)
            os.utime(path, (used, used))

    async def get_dictionary(self, name: bytes) -> bytes | None:
        with self._errors():
            return _read(self._dictionaries / name.hex())

    async def dictionaries(self) -> list[DictionaryInfo]:
        found = []
        with self._errors():
            for path in _walk(self._dictionaries):
                with suppress(FileNotFoundError):
                    if _DICTIONARY_NAME.fullmatch(path.name):
                        stat = path.stat()
                        name = bytes.fromhex(path.name)
                        found.append(DictionaryInfo(name, stat.st_size, stat.st_mtime))
        return found

    async def delete_dictionary(self, name: bytes, unused_since: float) -> None:
        path = self._dictionaries / name.hex()
        with self._errors(), suppress(FileNotFoundError):
            if path.stat().st_mtime <= unused_since:
                path.unlink()

    async def compact(self) -> None:
        with self._errors():
            for path in _walk(self._root):
                with suppress(FileNotFoundError):
                    temporary = path.name.endswith(TEMPORARY_SUFFIX)
                    if temporary and path.stat().st_mtime < time.time() - _ABANDONED_SECS:
                        self._remove(path)
        await self._sqlite.compact()

    async def faults(self) -> list[str]:
        faults = await super().faults() + await self._sqlite.faults()
        with self._errors():
            return faults + [f"{path}: its first line is unreadable" for path in self._unlisted()]

    async def rebuild(self) -> None:
        with self._errors():
            for path in self._unlisted():
                self._remove(path)
        if await self._sqlite.faults():
            await self._sqlite.rebuild()
        await self.set_up()

    def _pages(self) -> Iterator[Path]:
        return (path for path in _walk(self._root) if PAGE_NAME.fullmatch(path.name))

    def _unlisted(self) -> Iterator[Path]:
        nested = [marker.parent.parent for marker in self._root.glob(f"*/**/{_OWN_FOLDER}/format")]
        for path in self._pages():
            ours = not any(path.is_relative_to(other) for other in nested)
            if ours and not self._listing(path) and path.exists():
                yield path

    def _listing(self, path: Path) -> Info | None:
        try:
            with path.open("rb") as file:
                fields = json.loads(file.readline(_LONGEST_LISTING))
            info = Info(
                bytes.fromhex(fields["key"]),
                str(fields["url"]),
                str(fields["method"]),
                int(fields["status"]),
                float(fields["stored"]),
                float(fields["validated"]),
                int(fields["raw_size"]),
                int(fields["stored_size"]),
                bytes.fromhex(fields["dictionary"]),
            )
        except (FileNotFoundError, ValueError, TypeError, KeyError, OverflowError, RecursionError):
            return None
        return info if self._root / page_path(info.ref) == path else None

    def _remove(self, path: Path) -> None:
        patiently(lambda: path.unlink(missing_ok=True))
        with suppress(OSError):  # The folder is not empty.
            while (path := path.parent) != self._root:
                path.rmdir()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CacheUnavailable(f"Can't use the cache at {self.name}: {error}") from None


def _read(path: Path) -> bytes | None:
    try:
        return patiently(path.read_bytes) if sys.platform == "win32" else path.read_bytes()
    except FileNotFoundError:
        return None


def _walk(folder: Path) -> Iterator[Path]:
    """Unlike `os.walk`, this never holds a whole folder's names in memory."""
    with suppress(FileNotFoundError), os.scandir(folder) as children:
        for child in children:
            if child.is_dir(follow_symlinks=False):
                yield from _walk(Path(child.path))
            elif child.is_file(follow_symlinks=False):
                yield Path(child.path)
