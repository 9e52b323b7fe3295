"""Read the table on a country page, in any edition of the site."""

import re
from dataclasses import fields

from frostwork import Page

from crawlproj.items import Country
from crawlproj.parsing.nesting import check_depth

_FIELDS = [field.name for field in fields(Country) if field.name != "url"]
_ROW_FIELDS = {f"places_{field}__row": field for field in _FIELDS}
_ROW_FIELDS["places_country_or_district__row"] = "country"  # The 2019 edition
_NUMBER = re.compile(
    r"([0-9]{1,3}(?:,[0-9]{3}){1,5}|[0-9]{1,18})(?:\.0+)?(?:\s+square\s+kilomet(?:re|er)s?)?"
)

# One column, in page order: each row's id and then its text. A selector for each field is
# plainer, but every element is tried against all 14 of them, which takes twice as long.
_ROW = "tr[id^=places_]"
_TABLE = Page().field_all("pieces", f"{_ROW}::attr(id), {_ROW} > td.w2p_fw ::text")


def parse_country(body: bytes, url: str, encoding: str = "utf-8") -> Country | None:
    """The country on a page, or None if the page has no table of facts, or an empty one.

    Raises ValueError if a number is no number, or the page is nested too deeply.
    """
    check_depth(body, encoding)
    cells = _cells(_TABLE.extract(body, encoding).get_all("pieces"))
    if not any(cells.values()):
        return None
    return Country(
        area=_number("area", cells.pop("area")),
        population=_number("population", cells.pop("population")),
        languages=_codes(cells.pop("languages")),
        neighbours=_codes(cells.pop("neighbours")),
        url=url,
        **{field: text or None for field, text in cells.items()},
    )


def _cells(pieces: list[str]) -> dict[str, str]:
    """The text of every field, which is empty where the row is missing."""
    rows: dict[str | None, list[str]] = {}
    texts: list[str] = []
    for piece in pieces:
        if piece.startswith("places_"):
            texts = []
            rows.setdefault(_ROW_FIELDS.get(piece), texts)
        else:
            texts.append(piece)
    return {field: "".join(rows.get(field, ())).strip() for field in _FIELDS}


def _number(field: str, text: str) -> int | None:
    if not text:
        return None
    if not (match := _NUMBER.fullmatch(text)):
        raise ValueError(f"{field} is not a whole number: {text[:80]!r}")
    return int(match[1].replace(",", ""))


def _codes(text: str) -> list[str]:
    return text.replace(",", " ").split()
