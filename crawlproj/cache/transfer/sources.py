"""Chooses the reader for each path that is imported."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from crawlproj.cache.project import ProjectCache
from crawlproj.cache.transfer.har import read_har
from crawlproj.cache.transfer.imported import Damaged, Reading
from crawlproj.cache.transfer.scrapy_cache import read_folder
from crawlproj.cache.transfer.warc_in import read_warc
from crawlproj.cache.transfer.warc_records import is_archive
from crawlproj.utils.errors import SetupError

_ARCHIVE = re.compile(r"\.w?arc(\.gz)?$", re.IGNORECASE)
# Damage can also look like a password, an unknown method, a bad name or a place before the start.
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def read_path(project: ProjectCache, path: Path) -> Iterator[Reading]:
    if path.is_dir():
        yield from read_folder(project, path)
        for child in sorted(path.iterdir()):
            if _ARCHIVE.search(child.name) or child.suffix.lower() in (".har", ".wacz"):
                yield from read_path(project, child)
        return
    with path.open("rb") as file:
        head = file.read(16)
        file.seek(0)
        if head.startswith(b"PK") or path.suffix.lower() == ".wacz":
            yield from _read_wacz(project, path)
        elif path.suffix.lower() == ".har" or head.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{"):
            yield from read_har(project, path)
        elif is_archive(path.name, head):
            yield from read_warc(project, file, str(path), path.stat().st_size)
        else:
            raise SetupError(
                f"{path} is neither a WARC file, ARC, WACZ or HAR, nor a folder of Scrapy's cache"
            )


def _read_wacz(project: ProjectCache, path: Path) -> Iterator[Reading]:
    try:
        package = zipfile.ZipFile(path)
    except _ZIP_DAMAGE as error:
        raise SetupError(f"{path} is not a whole WACZ file: {error}") from None
    with package:
        for member in package.infolist():
            if _ARCHIVE.search(member.filename):
                name = f"{path}/{member.filename}"
                if name.lower().endswith(".gz"):
                    # Each record has its own checksum, and this one would condemn them all.
                    member.CRC = None  # type: ignore[assignment]
                try:
                    with package.open(member) as file:
                        yield from read_warc(project, file, name, member.file_size)
                except _ZIP_DAMAGE as error:
                    yield Damaged(f"{name}: {error}")
