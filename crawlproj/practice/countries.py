"""The country section, at any size. Pages are made on demand."""

import csv
import re
from datetime import UTC, datetime, timedelta
from functools import cache
from html import escape
from importlib.resources import files

from crawlproj.practice.edition import Edition
from crawlproj.practice.layout import PREFIX, page

Facts = dict[str, str]

PER_INDEX = 10
_BRANCHES = 10
_SITEMAPS = "http://www.sitemaps.org/schemas/sitemap/0.9"
_INDEX = re.compile(rf"/|{PREFIX}/index(?:/([0-9]{{1,18}}))?")
_VIEW = re.compile(rf"{PREFIX}/view/[^/]*-([0-9]{{1,18}})")
_GROUP = re.compile(rf"{PREFIX}/(iso|continent)/([A-Z]{{2}})")
_CLOSED = re.compile(rf"{PREFIX}/(search|edit|user/login|user/register)(?:/[^/]*)?")


@cache
def _table() -> list[Facts]:
    lines = (files(__package__) / "countries.csv").read_text("utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


def facts(number: int) -> Facts:
    """The facts of country `number`, from 1. Past the real ones they repeat under new names."""
    copy, position = divmod(number - 1, len(_table()))
    real = _table()[position]
    if not copy:
        return real
    return real | {"iso": f"{real['iso']}{copy}", "country": f"{real['country']} {copy}"}


def country_page(path: str, edition: Edition) -> bytes | None:
    """The page at `path` or None if there is none."""
    if match := _VIEW.fullmatch(path):
        number = int(match[1])
        if not edition.has(number):
            return None
        country = facts(number)
        population = str(int(country["population"]) + edition.growth(number))
        return _view(country | {"population": population}, number, PREFIX, edition)
    if match := _INDEX.fullmatch(path):
        return _index(int(match[1] or 0), edition)
    if match := _GROUP.fullmatch(path):
        return _group(match[1], match[2], edition)
    if _CLOSED.fullmatch(path):
        return page("Closed", path, "<p>This atlas has no accounts, no search and no editing.</p>")
    if path.startswith("/trap/"):
        # A whole table, so that a crawler that ignores robots.txt finds the proof in its rows.
        atlantis = {"area": "0", "population": "0", "iso": "XX", "country": "Atlantis"}
        return _view(dict.fromkeys(facts(1), "") | atlantis, 0, "/trap", edition)
    return None


def sitemap(edition: Edition, origin: str) -> bytes:
    """Day 2 has begun nowhere yet, so its news is later than any copy that was fetched."""
    indexes = dict.fromkeys(range((edition.last_number - 1) // PER_INDEX + 1), 1)
    for number, day in edition.comings_and_goings().items():
        index, place = divmod(number - 1, PER_INDEX)
        is_new = index and not place and number > edition.countries  # Others now link to it.
        for each in (index, index - 1, (index - 1) // _BRANCHES) if is_new else (index,):
            indexes[each] = max(indexes[each], day)
    days = {f"index/{index}": day for index, day in indexes.items()}
    days["index"] = indexes[0]  # The first page has this address too.
    for number in filter(edition.has, range(1, edition.last_number + 1)):
        days[f"view/{_slug(facts(number)['country'], number)}"] = edition.changed_on(number)
    today, lines = datetime.now(UTC).date(), []
    for path, day in days.items():
        when = today + timedelta(days=day) if day > 1 else "2020-01-01"
        lines.append(f"<url><loc>{origin}{PREFIX}/{path}</loc><lastmod>{when}</lastmod></url>\n")
    return f'<urlset xmlns="{_SITEMAPS}">\n{"".join(lines)}</urlset>\n'.encode()


def _index(number: int, edition: Edition) -> bytes | None:
    last = (edition.last_number - 1) // PER_INDEX
    if number > last:
        return None
    if edition.is_bad and number:
        return b"<title>Maintenance</title><p>The atlas will be back soon.</p>"
    first = number * PER_INDEX + 1
    # Indexes also form a tree: with Next links alone a crawler could fetch only one at a time.
    children = range(number * _BRANCHES + 1, (number + 1) * _BRANCHES + 1)
    targets = [(number - 1, "Previous"), (number + 1, "Next")]
    targets += [(child, f"Page {child}") for child in children]
    links = "\n".join(_link(f"{PREFIX}/index/{n}", text) for n, text in targets if 0 <= n <= last)
    places = _places(list(filter(edition.has, range(first, first + PER_INDEX))))
    content = f'{places}\n<nav id="pagination" class="pages">\n{links}\n</nav>'
    return page(f"Countries, page {number}", f"{PREFIX}/index/{number}", content)


def _group(field: str, code: str, edition: Edition) -> bytes:
    numbers = [n for n, row in enumerate(_table(), 1) if row[field] == code and edition.has(n)]
    return page(f"{field.title()} {code}", f"{PREFIX}/{field}/{code}", _places(numbers))


def _places(numbers: list[int]) -> str:
    names = {number: facts(number)["country"] for number in numbers}
    links = (_link(f"{PREFIX}/view/{_slug(name, n)}", name) for n, name in names.items())
    items = "".join(f"<li>{link}</li>\n" for link in links)
    return f'<ul id="results" class="places">\n{items}</ul>'


def _view(country: Facts, number: int, prefix: str, edition: Edition) -> bytes:
    slug = _slug(country["country"], number)
    rows = "".join(_row(field, value, edition) for field, value in country.items())
    content = f"<table>\n{rows}</table>\n<p>{_link(f'{PREFIX}/edit/{slug}', 'Edit')}</p>"
    return page(country["country"], f"{prefix}/view/{slug}", content)


def _row(field: str, value: str, edition: Edition) -> str:
    label, cell = field.replace("_", " ").title(), _cell(field, value)
    if edition.is_redesigned:
        cell = f'<span class="value">{cell}</span>'
    return (
        f'<tr id="places_{field}__row">'
        f'<td class="w2p_fl"><span class="label" id="places_{field}__label">{label}:</span></td>'
        f'<td class="w2p_fw">{cell}</td><td class="w2p_fc"></td></tr>\n'
    )


def _cell(field: str, value: str) -> str:
    match field:
        case "area":
            return f"{int(value):,} square kilometres"
        case "population":
            return f"{int(value):,}"
        case "continent" if value:
            return _link(f"{PREFIX}/continent/{value}", value)
        case "neighbours":
            return "".join(_link(f"{PREFIX}/iso/{iso}", f"{iso} ") for iso in value.split())
    return escape(value)


def _slug(name: str, number: int) -> str:
    return "-".join([*re.findall(r"[A-Za-z0-9]+", name), str(number)])


def _link(href: str, text: str) -> str:
    return f'<a href="{href}">{escape(text)}</a>'
