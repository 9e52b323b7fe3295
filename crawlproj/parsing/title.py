"""Read a page's <title>."""

from collections import Counter

from frostwork import Page

from crawlproj.parsing.nesting import check_depth

_OTHERS = "svg title::text, template title::text"  # Tooltips, and markup that is not shown.
_TITLES = Page().field_all("all", "title::text").field_all("others", _OTHERS)


def page_title(html: str) -> str | None:
    """The title with its whitespace folded, or None if it is missing or blank.

    Raises ValueError if the page is nested too deeply.
    """
    head, end, _ = html.partition("</title>")  # It is nearly always in the first few lines.
    title = _first_title(head + end)
    return " ".join((title or _first_title(html)).split()) or None


def _first_title(html: str) -> str:
    utf8 = html.encode()
    check_depth(utf8, "utf-8")
    found = _TITLES.extract(utf8, "utf-8")
    titles = Counter(found.get_all("all")) - Counter(found.get_all("others"))
    return next(iter(titles), "")
