"""Chooses the reader for each path that is imported."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from crawlproj.cache.project import ProjectCache
from crawlproj.cache.transfer.har import read_har
from crawlproj.cache.transfer.imported import Damaged, Reading, max_size
from crawlproj.cache.transfer.scrapy_cache import read_folder
from crawlproj.cache.transfer.warc_in import read_warc
from crawlproj.cache.transfer.warc_records import is_archive
from crawlproj.utils.errors import SetupError

_ARCHIVE = re.compile(r"\.w?arc(\.gz)?$", re.IGNORECASE)
# Damage can also look like a password, an unknown method, a bad name or a place before the start.
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def with_archives(path: Path) -> list[Path]:
    """The path and, for a folder, the archives at any depth of it."""
    below = sorted(each for each in path.rglob("*.*") if "__MACOSX" not in each.parts)
    named = (p for p in below if _ARCHIVE.search(p.name) or p.suffix.lower() in (".har", ".wacz"))
    return [path, *filter(Path.is_file, named)]


def read_path(project: ProjectCache, path: Path) -> Iterator[Reading]:
    if path.is_dir():
        yield from read_folder(project, path)
        return
    with path.open("rb") as file:
        head = file.read(16)
        file.seek(0)
        if head.startswith(b"PK") or path.suffix.lower() == ".wacz":
            yield from _read_zip(project, path)
        elif path.suffix.lower() == ".har" or head.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"{"):
            yield from read_har(
                project, file, str(path), path.stat().st_size, partial(_beside, project, path)
            )
        elif is_archive(path.name, head):
            yield from read_warc(project, file, str(path), path.stat().st_size)
        else:
            raise SetupError(
                f"{path} is neither a WARC file, ARC, WACZ or HAR, nor a folder of Scrapy's cache"
            )


def _read_zip(project: ProjectCache, path: Path) -> Iterator[Reading]:
    try:
        package = zipfile.ZipFile(path)
    except _ZIP_DAMAGE as error:
        raise SetupError(f"{path} is not a whole WACZ or zip file: {error}") from None
    with package:
        for member in package.infolist():
            try:
                yield from _read_member(project, package, member, f"{path}/{member.filename}")
            except _ZIP_DAMAGE as error:
                yield Damaged(f"{path}/{member.filename}: {error}")


def _read_member(
    project: ProjectCache, package: zipfile.ZipFile, member: zipfile.ZipInfo, name: str
) -> Iterator[Reading]:
    if "__MACOSX" in member.filename:  # Finder's notes on each file, under that file's name.
        return
    if name.lower().endswith(".har"):
        with package.open(member) as file:
            attached = partial(_in_zip, project, package, member.filename)
            yield from read_har(project, file, name, member.file_size, attached)
    elif _ARCHIVE.search(name):
        if name.lower().endswith(".gz"):
            # Each record has its own checksum, and this one would condemn them all.
            member.CRC = None  # type: ignore[assignment]
        with package.open(member) as file:
            yield from read_warc(project, file, name, member.file_size)


def _beside(project: ProjectCache, har: Path, name: str) -> bytes:
    folder = har.resolve().parent
    path = (folder / name).resolve()
    if not path.is_relative_to(folder) or not path.is_file():
        raise ValueError(f"its body, {name}, is not in the folder of the HAR file")
    with path.open("rb") as file:
        return file.read(max_size(project) + 1)


def _in_zip(project: ProjectCache, package: zipfile.ZipFile, har: str, name: str) -> bytes:
    try:
        with package.open(posixpath.join(posixpath.dirname(har), name)) as file:
            return file.read(max_size(project) + 1)
    except (KeyError, *_ZIP_DAMAGE):
        raise ValueError(f"its body, {name}, is missing from the zip or damaged") from None
