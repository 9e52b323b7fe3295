"""Checks start URLs, and reads them from a list as people save it."""

import csv
import io
import re
from pathlib import Path
from urllib.parse import urlsplit

from w3lib.encoding import read_bom
from w3lib.url import safe_url_string

from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import redact

_HOST = re.compile(r"[\w.-]+|[0-9a-f:.]+")
_LOOKS_LIKE_A_URL = re.compile(r"\S*(://|\w\.[a-z]{2,}(/|$)|^/)", re.IGNORECASE)
_URL = re.compile("https?://", re.IGNORECASE)
_DELIMITERS = "\t;,|"
_COLUMN_NAMES = ("url", "urls", "link", "links", "address", "href", "website")

Line = tuple[int, list[str]]


def checked_url(url: str, source: str) -> str:
    """`url` made safe and without its fragment, or an error that names it and its `source`."""
    url = str(url).strip()
    try:
        safe = safe_url_string(url).partition("#")[0]
        parts = urlsplit(safe)
        if parts.scheme not in ("http", "https"):
            raise ValueError("it must start with http:// or https://")
        if not _HOST.fullmatch(parts.hostname or "") or parts.port == 0:
            raise ValueError("it has no valid host")
        if "@" in parts.netloc:
            raise ValueError("put the login in HTTPAUTH_USER, HTTPAUTH_PASS and HTTPAUTH_DOMAIN")
        if "\ufffd" in url:
            raise ValueError("save the file as UTF-8")
    except ValueError as error:
        raise SetupError(f"{source}: {redact(url)!r} is not a valid URL: {error}") from None
    return safe if parts.path or parts.query else safe + "/"


def read_url_list(path: Path) -> list[str]:
    """One URL a line, or a column of a table that has a header."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SetupError(f"Can't read the list of URLs {path}: {error.strerror}") from None
    encoding, bom = read_bom(data)
    text = data.removeprefix(bom or b"").decode(encoding or "utf-8", "replace").rstrip("\x1a")
    if "\0" in text:
        raise SetupError(f"{path} is not text. Save it as CSV or plain text, in UTF-8.")
    try:
        header, lines = _table(text)
    except csv.Error as error:
        raise SetupError(f"{path} can't be read as a list of URLs: {error}") from None
    if not lines:
        raise SetupError(f"{path} holds no URL that starts with http:// or https://")
    column = _column(path, header, lines)
    cells = [(number, row[column]) for number, row in lines if column < len(row) and row[column]]
    return list(dict.fromkeys(checked_url(url, f"{path}, line {number}") for number, url in cells))


def _table(text: str) -> tuple[list[str], list[Line]]:
    """The header, which may be empty, and the lines below it."""
    tables = {delimiter: _split(text, delimiter) for delimiter in _DELIMITERS}
    tables = {d: table for d, table in tables.items() if table[1] and len(table[1][0][1]) > 1}
    if with_header := [table for table in tables.values() if len(table[0]) > 1]:
        return max(with_header, key=lambda table: (_names_urls(table[0]), len(table[0])))
    header, lines = _split(text, "\0")
    # A URL may hold commas and semicolons, so with no header they need more to be delimiters.
    if not tables or (header and _names_urls(header)):
        return header, lines
    first = next(line for line in text.splitlines() if _LOOKS_LIKE_A_URL.search(line)).strip()
    if not re.fullmatch(r'(?i)https?://[^\s"]*[^\s",;]', first):
        return max(tables.values(), key=lambda table: any(map(_URL.match, table[1][0][1])))
    for delimiter, (_, rows) in tables.items():
        if len(rows) > 1 and len({len(cells) for _, cells in rows}) == 1:
            raise csv.Error(
                f"every line holds {delimiter!r}, so it may be a table. Add a header line: "
                f"url{delimiter}name if it is one, or just url"
            )
    return header, lines


def _split(text: str, delimiter: str) -> tuple[list[str], list[Line]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    lines: list[Line] = []
    for row in reader:
        cells = [cell.strip().strip("\ufeff\u200b") for cell in row]
        if not any(cells) or (cells[0].startswith("#") and not _names_urls(cells[1:])):
            continue
        # A bad URL in the first line must be reported, not taken for a header.
        if lines or any(_LOOKS_LIKE_A_URL.match(cell) for cell in cells):
            lines.append((reader.line_num, cells))
        elif not _names_urls(header):
            header = cells
    return header, lines


def _names_urls(cells: list[str]) -> bool:
    return any(cell.lower() in _COLUMN_NAMES for cell in cells)


def _column(path: Path, header: list[str], lines: list[Line]) -> int:
    names = [name.lower() for name in header]
    if "url" in names:
        return names.index("url")
    found = {i for _, row in lines for i, cell in enumerate(row) if _URL.match(cell)}
    named = {i for i in found if _names_urls(header[i : i + 1])}
    if len(named or found) > 1:
        raise SetupError(
            f"{path} has URLs in several columns. Give the right one the header 'url'."
        )
    return min(named or found, default=0)
