"""Where the file store keeps a page: a path that a person can find and any system accepts."""

import re
import unicodedata
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from crawlproj.cache.entry import Ref, is_variant

PAGE_NAME = re.compile(r"[^~]*~([0-9a-f]{40})\.page")
_UNSAFE = re.compile(r"[^\w.-]+")
_DEVICE = re.compile(r"(con|prn|aux|nul|com\w|lpt\w)(\.|$)")
_NAME_LENGTH = 40
# Leaves about 70 of Windows's 260 characters for the cache's own folder.
_FOLDERS_LENGTH = 100


def page_path(ref: Ref) -> PurePosixPath:
    """The key keeps pages apart, so the rest of the path may lose case, length and the query."""
    try:
        parts = urlsplit(ref.url)
        host, path = parts.netloc.rpartition("@")[2], parts.path
    except ValueError:
        host = path = ""
    *segments, last = unquote(path).split("/")
    folders = [_safe(host)]
    for folder in map(_safe, filter(None, segments)):
        if sum(map(len, folders)) + len(folders) + len(folder) > _FOLDERS_LENGTH:
            break
        folders.append(folder)
    # No folder of a URL has a "~" in its name, so /a and /a/b can't collide.
    name = _safe(last or "index")
    if is_variant(ref.key):  # In a folder of their own, where they are quick to list.
        folders, name = [*folders, f"{name[:20]}~{ref.key[:8].hex()}"], ""
    return PurePosixPath(*folders, f"{name}~{ref.key.hex()}.page")


def _safe(segment: str) -> str:
    name = _UNSAFE.sub("_", unicodedata.normalize("NFKC", segment).lower())
    name = name[:_NAME_LENGTH].strip(".") or "_"
    return f"_{name}" if _DEVICE.match(name) else name
