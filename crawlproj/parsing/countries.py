"""Read the table on a country page, in any edition of the site."""

import re
from dataclasses import fields

from frostwork import Page

from crawlproj.items import Country
from crawlproj.parsing import charset
from crawlproj.parsing.nesting import check_depth

__all__ = ["parse_country"]

_FIELDS = [field.name for field in fields(Country) if field.name != "url"]
_COUNTRY_2019 = "country_or_district"
_NUMBER = re.compile(
    r"([0-9]{1,3}(?:,[0-9]{3}){1,5}|[0-9]{1,18})(?:\.0+)?(?:\s+square\s+kilomet(?:re|er)s?)?"
)


def _table() -> Page:
    page = Page()
    for row in [*_FIELDS, _COUNTRY_2019]:
        page.field_join(row, f"tr#places_{row}__row > td.w2p_fw ::text", "")
    return page


_TABLE = _table()


def parse_country(body: bytes, url: str, content_type: str = "") -> Country | None:
    """The country on a page, or None if the page has no table of facts, or an empty one.

    Raises ValueError if a number is no number, or the page is nested too deeply.
    """
    encoding = charset.detect(body, content_type)
    check_depth(body, encoding)
    cells = {row: text.strip() for row, text in _TABLE.extract(body, encoding).to_dict().items()}
    if not any(cells.values()):
        return None
    renamed = cells.pop(_COUNTRY_2019)
    return Country(
        area=_number("area", cells.pop("area")),
        population=_number("population", cells.pop("population")),
        country=cells.pop("country") or renamed or None,
        languages=_codes(cells.pop("languages")),
        neighbours=_codes(cells.pop("neighbours")),
        url=url,
        **{row: text or None for row, text in cells.items()},
    )


def _number(field: str, text: str) -> int | None:
    if not text:
        return None
    if not (match := _NUMBER.fullmatch(text)):
        raise ValueError(f"{field} is not a whole number: {text[:80]!r}")
    return int(match[1].replace(",", ""))


def _codes(text: str) -> list[str]:
    return text.replace(",", " ").split()
