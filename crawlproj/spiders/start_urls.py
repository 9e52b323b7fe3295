"""Checks start URLs, and reads them from a list as people save it."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from w3lib.encoding import read_bom
from w3lib.url import safe_url_string

from crawlproj.cache.sitemaps import format_of, read_sitemap
from crawlproj.spiders.workbooks import Cell, read_sheets
from crawlproj.utils.errors import SetupError
from crawlproj.utils.terminal import say
from crawlproj.utils.text import redact

_HOST = re.compile(r"[\w.-]+|[0-9a-f:.]+")
# A host as people write it, with no scheme.
_BARE = re.compile(
    r"(localhost|\d+(\.\d+){3}|([^\W_][\w-]*\.)+(?:xn--[\w-]+|[^\W\d_]{2,}))(:\d+)?([/?#]\S*)?",
    re.I,
)
_LOOKS_LIKE_A_URL = re.compile(
    rf"\S*://|/|[\w.-]+:\d\w*(/\S*)?$|(?:{_BARE.pattern})$", re.IGNORECASE
)
_URL = re.compile("https?://", re.IGNORECASE)
_COMMENTED = re.compile(r'^ *([^\s"]+)[ \t]+#(?![^\r\n]*[\t;,|]https?://)[^\r\n]*', re.MULTILINE)
_DELIMITERS = "\t;,|"
_COLUMN_NAME = re.compile(
    r"(url|link|href|domain|host|(web ?)?site|home ?page|web)s?|(web )?address", re.IGNORECASE
)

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


def read_url_list(path: Path, wants: Callable[[str], bool] = bool) -> list[str]:
    """One URL a line, a column of a table or workbook, or those of a sitemap that are wanted."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SetupError(f"Can't read the list of URLs {path}: {error.strerror}") from None
    is_text = (kind := format_of(data)) == "text" and not data.startswith(b"\x1f\x8b")
    if kind and not is_text:  # A list that a person has typed may be a table.
        return _from_sitemap(path, data, wants)
    header, lines = _sheet(path, data) if data.startswith(b"PK\x03\x04") else _text(path, data)
    if not lines:
        raise SetupError(f"{path} holds no URL or domain")
    column = _column(path, header, lines)
    cells = [(number, row[column]) for number, row in lines if column < len(row) and row[column]]
    if not cells:
        raise SetupError(f"{path} holds no URL in its column {header[column]!r}")
    return list(dict.fromkeys(checked_url(_whole(url), f"{path}, line {n}") for n, url in cells))


def _whole(url: str) -> str:
    """A site that wants HTTPS redirects to it, while one that lacks it would just fail."""
    if not (bare := _BARE.fullmatch(url)):
        return url
    return f"https://{url}" if bare[4] == ":443" else f"http://{url}"


def _from_sitemap(path: Path, data: bytes, wants: Callable[[str], bool]) -> list[str]:
    try:
        listed = [(checked_url(e.url, str(path)), e.is_sitemap) for e in read_sitemap(data)]
    except ValueError as error:
        raise SetupError(f"{path}: {error}") from None
    if not (urls := [url for url, is_index in listed if is_index or wants(url)]):
        raise SetupError(f"{path} lists no page that this spider asks for")
    return list(dict.fromkeys(urls))


def _text(path: Path, data: bytes) -> tuple[list[str], list[Line]]:
    encoding, bom = read_bom(data)
    text = data.removeprefix(bom or b"").decode(encoding or "utf-8", "replace").rstrip("\x1a")
    if "\0" in text:
        raise SetupError(f"{path} is not text. Save it as .xlsx, or as CSV or plain text in UTF-8.")
    text = _COMMENTED.sub(lambda line: line[1] if _is_url(line[1]) else line[0], text)
    try:
        table = _table(text)
        _check_quotes(text, table)
        return table
    except csv.Error as error:
        raise SetupError(f"{path} can't be read as a list of URLs: {error}") from None


def _sheet(path: Path, data: bytes) -> tuple[list[str], list[Line]]:
    """The sheet that was open when it was saved or, if that has no URL, the first that has."""
    try:
        sheets = read_sheets(data)
    except Exception as error:  # openpyxl raises all kinds on damage.
        raise SetupError(f"{path} is not text, and can't be read as .xlsx: {error}") from None
    tables = {
        name: _parted((number, list(map(_meant, cells))) for number, cells in rows)
        for name, rows in sheets.items()
    }
    if len(names := [name for name, table in tables.items() if table[1]]) > 1:
        say(f"Several sheets of {path} hold URLs. Only {names[0]!r} is read.")
    return tables[names[0]] if names else ([], [])


def _meant(cell: Cell) -> str:
    return cell.link if _URL.match(cell.link) and not _is_url(cell.text) else cell.text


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
    first = next(line for line in text.splitlines() if _holds_a_url(line)).strip()
    if not re.fullmatch(r'(?i)(https?://|[\w.:-]+/)[^\s"]*[^\s",;]', first):
        return max(tables.values(), key=lambda table: any(map(_is_url, table[1][0][1])))
    for delimiter, (_, rows) in tables.items():
        if len(rows) > 1 and len({len(cells) for _, cells in rows}) == 1:
            raise csv.Error(
                f"every line holds {delimiter!r}, so it may be a table. Add a header line: "
                f"url{delimiter}name if it is one, or just url"
            )
    return header, lines


def _check_quotes(text: str, table: tuple[list[str], list[Line]]) -> None:
    """A quote that is never closed would take the lines after it into its cell."""
    if not (long := [cell for _, row in table[1] for cell in row if "\n" in cell]):
        return
    for delimiter in _DELIMITERS + "\0":
        with suppress(csv.Error):
            if _split(text, delimiter, strict=True) == table:
                return
    raise csv.Error(f"a quote is not closed, perhaps before {long[-1].splitlines()[0][:40]!r}")


def _split(text: str, delimiter: str, *, strict: bool = False) -> tuple[list[str], list[Line]]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return _parted((reader.line_num, row) for row in reader)


def _parted(rows: Iterable[Line]) -> tuple[list[str], list[Line]]:
    header: list[str] = []
    lines: list[Line] = []
    for number, row in rows:
        cells = [cell.strip().strip("\ufeff\u200b") for cell in row]
        is_data = _names_urls(cells[1:]) or (header and any(map(_is_url, cells[1:])))
        if not any(cells) or (cells[0].startswith("#") and not is_data):
            continue
        # A bad URL in the first line must be reported, not taken for a header.
        if lines or any(_LOOKS_LIKE_A_URL.match(cell) for cell in cells):
            lines.append((number, cells))
        elif not _names_urls(header):
            header = cells
    return header, lines


def _is_url(cell: str) -> bool:
    return bool(_URL.match(cell) or _BARE.fullmatch(cell))


def _holds_a_url(line: str) -> bool:
    return any(_LOOKS_LIKE_A_URL.match(part) for part in re.split(r'[\s;,|"\ufeff\u200b]', line))


def _names_urls(cells: list[str]) -> bool:
    return any(_COLUMN_NAME.fullmatch(cell) for cell in cells)


def _column(path: Path, header: list[str], lines: list[Line]) -> int:
    names = [name.lower() for name in header]
    if "url" in names:
        return names.index("url")
    whole = {i for _, row in lines for i, cell in enumerate(row) if _URL.match(cell)}
    bare = {i for _, row in lines for i, cell in enumerate(row) if _BARE.fullmatch(cell)}
    titled = {i for i, name in enumerate(header) if _names_urls([name])}
    found = whole or bare or titled
    named = titled & whole or titled & bare
    if len(named or found) > 1:
        raise SetupError(
            f"{path} has URLs in several columns. Give the right one the header 'url'."
        )
    return min(named or found, default=0)
