"""Reads Scrapy's filesystem cache, without its pickles."""

import ast
import gzip
import math
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from scrapy import Request
from scrapy.http import Headers
from w3lib.http import headers_raw_to_dict

from crawlproj.cache import convert
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.transfer.imported import Damaged, Reading, imported, max_size
from crawlproj.utils.text import describe

_FILES = {"meta", "pickled_meta", "response_body", "response_headers"}
_LARGEST_META = 1024 * 1024
_ERRORS = (OSError, EOFError, zlib.error, SyntaxError, ValueError, TypeError, LookupError)


def read_folder(project: ProjectCache, root: Path) -> Iterator[Reading]:
    for folder, _, names in os.walk(root):
        if len(_FILES.intersection(names)) > 1:
            try:
                yield _read_entry(project, Path(folder))
            except Damaged as error:
                yield error
            except (*_ERRORS, OverflowError, RecursionError, MemoryError) as error:
                yield Damaged(f"{folder}: {describe(error)}")


def _read_entry(project: ProjectCache, folder: Path) -> Reading:
    # By `meta`, since a plain entry's body may itself be gzip.
    with (folder / "meta").open("rb") as file:
        opener = gzip.open if file.read(2) == b"\x1f\x8b" else open

    def read(name: str, limit: int = _LARGEST_META) -> bytes:
        with opener(folder / name, "rb") as file:
            if len(data := bytes(file.read(limit + 1))) > limit:
                raise Damaged(f"{folder / name} is larger than {limit:,} bytes")
        return data

    # `meta` is the repr of a dict, which `literal_eval` reads without running anything.
    meta = ast.literal_eval(read("meta").decode())
    if not 0 < (when := float(meta["timestamp"])) < math.inf:
        raise ValueError("no timestamp")
    request = Request(
        meta["url"],
        method=meta["method"],
        headers=headers_raw_to_dict(read("request_headers")),
        body=read("request_body", max_size(project)),
    )
    headers = Headers(headers_raw_to_dict(read("response_headers")))
    body = read("response_body", max_size(project))
    url = meta.get("response_url") or meta["url"]
    return imported(
        project, request, convert.guess_response(url, meta["status"], headers, body), when
    )
