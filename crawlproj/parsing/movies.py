"""Read a film's details from a page of the dytt8 family of sites."""

from collections import Counter

import cchardet

from crawlproj.items import Movie
from crawlproj.parsing import movie_values as values
from crawlproj.parsing.movie_labels import sections, without_links
from crawlproj.parsing.text import visible_lines
from crawlproj.parsing.title import page_title

_WRITE_UP_ID = "zoom"
_OF_A_FILM = ("year", "released", "regions", "directors", "actors", "imdb", "douban")


def parse_movie(body: bytes, url: str) -> Movie | None:
    """The film on a page, or None if the page describes no film, or lists many.

    Raises ValueError if the page is nested too deeply.
    """
    # These sites declare gb2312, and send GBK or UTF-8.
    html = body.decode(cchardet.detect(body)["encoding"] or "utf-8", "replace")
    lines, is_write_up = visible_lines(html, _WRITE_UP_ID)
    found = [(field, value) for field, value in sections(lines) if value]
    # List pages quote the start of every film's write-up, labels and all.
    if not is_write_up and _lists_films(found):
        return None
    # Where a label comes again, as for the later films of a box set, the first one counts.
    first = dict(reversed(found))
    if "heading" in first and not first.keys().isdisjoint(_OF_A_FILM):
        first.setdefault("titles", first["heading"])
    if not _is_film(first):
        return None

    def under(field: str) -> list[str]:
        return first.get(field, [])

    imdb_rating, imdb_votes = values.rating(under("imdb"))
    douban_rating, douban_votes = values.rating(under("douban"))
    return Movie(
        url=url,
        page_title=without_links(page_title(html) or "") or None,
        titles=values.titles(under("titles")),
        translated_titles=values.titles(under("translated_titles") + under("aliases")),
        year=values.year(under("year") + under("released")),
        regions=values.terms(under("regions")),
        genres=values.terms(under("genres")),
        languages=values.terms(under("languages")),
        directors=values.people(under("directors")),
        writers=values.people(under("writers")),
        actors=values.people(under("actors")),
        imdb_rating=imdb_rating,
        imdb_votes=imdb_votes,
        douban_rating=douban_rating,
        douban_votes=douban_votes,
        synopsis="\n".join(under("synopsis")) or None,
    )


def _lists_films(found: list[tuple[str, list[str]]]) -> bool:
    counts = Counter(field for field, _ in found)
    return (
        max(counts["titles"], counts["translated_titles"], counts["heading"]) > 2
        or counts["year"] > 1
    )


def _is_film(fields: dict[str, list[str]]) -> bool:
    """Games and notices have a genre or a synopsis too, but neither a film's title nor a crew."""
    if "titles" in fields or "translated_titles" in fields:
        return True
    return "directors" in fields and "actors" in fields
