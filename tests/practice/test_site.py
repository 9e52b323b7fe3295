import re
from urllib.parse import urlsplit
from urllib.robotparser import RobotFileParser

import pytest
from parsel import Selector

from crawlproj.parsing.countries import parse_country
from crawlproj.parsing.links import extract_links
from crawlproj.parsing.movies import parse_movie
from crawlproj.practice import COUNTRIES_PATH, HOST, MOVIES_PATH
from crawlproj.practice.edition import Edition
from crawlproj.practice.films import FILMS
from crawlproj.practice.site import find

SITE = f"http://{HOST}"
INDEX_OR_VIEW = r"/places/default/(index|view)"


def links(path, size=252):
    body = find(path, Edition(size)).body
    urls = map(urlsplit, extract_links(body, SITE + path))
    return [url.path for url in urls if url.hostname == HOST]


def levels(start, follow, size=252):
    """The paths that a crawl reaches, by their distance from the start."""
    found, seen = [[start]], {start}
    while found[-1]:
        reached = {link for path in found[-1] for link in links(path, size)}
        found.append([path for path in reached - seen if re.match(follow, path)])
        seen |= reached
    return found[:-1]


def crawl(start, follow, size=252):
    return {
        path: find(path, Edition(size)).body
        for level in levels(start, follow, size)
        for path in level
    }


@pytest.mark.parametrize("size", [1, 10, 11, 252, 600])
def test_every_country_is_linked_once_under_its_own_name_and_code(size):
    pages = crawl(COUNTRIES_PATH, INDEX_OR_VIEW, size)
    countries = [parse_country(body, path) for path, body in pages.items() if "/view/" in path]
    assert len(countries) == size
    assert len({country.iso for country in countries}) == size
    assert len({country.country for country in countries}) == size


def test_a_country_is_displayed_as_on_the_original_site():
    path = next(path for path in crawl(COUNTRIES_PATH, INDEX_OR_VIEW) if "Namibia" in path)
    body = find(path, Edition(252)).body
    assert b'<td class="w2p_fw">825,418 square kilometres</td>' in body
    assert b"GeoNames" in body
    assert b"CC BY 4.0" in body
    assert f"/user/login?_next={path}".encode() in body
    country = parse_country(body, path)
    assert (country.iso, country.capital) == ("NA", "Windhoek")
    assert country.neighbours == ["ZA", "BW", "ZM", "AO"]


@pytest.mark.parametrize(("day", "found"), [(2, "Windhoek"), (3, None), (4, None)])
def test_the_third_day_changes_the_markup_and_not_the_facts(day, found):
    path = next(path for path in crawl(COUNTRIES_PATH, INDEX_OR_VIEW) if "Namibia" in path)
    first, later = (find(path, Edition(day=each)).body for each in (1, day))
    assert Selector(body=later).css("#places_capital__row .w2p_fw::text").get() == found
    assert parse_country(later, path) == parse_country(first, path)
    sitemap = find("/sitemap.xml", Edition(day=day)).body.decode()
    assert (f"{path}</loc><lastmod>2020-01-01" in sitemap) == (later == first)


def test_indexes_form_a_tree():
    found = levels(COUNTRIES_PATH, r"/places/default/index/", size=10_000)
    assert sum(map(len, found)) == 1 + 1000
    assert len(found) <= 5


def test_no_link_is_dead_and_the_decoys_are_there():
    kinds = {path.removeprefix("/places/default").split("/")[1] for path in crawl("/", "/")}
    assert kinds == {"", "index", "view", "user", "edit", "search", "iso", "continent", "trap"}


def test_robots_txt_forbids_the_trap_alone():
    robots = RobotFileParser()
    robots.parse(find("/robots.txt", Edition(252)).body.decode().splitlines())
    forbidden = [path for path in links("/") if not robots.can_fetch("any", path)]
    assert forbidden == ["/trap/view/Atlantis-0", "/trap/index/0"]
    assert robots.crawl_delay("any") is None
    assert parse_country(find(forbidden[0], Edition(252)).body, SITE).country == "Atlantis"


@pytest.mark.parametrize("path", ["view/X-0", "view/X-253", "index/26", "index/" + "9" * 5000, "x"])
def test_there_is_nothing_past_the_end(path):
    assert find(f"/places/default/{path}", Edition(252)) is None


def test_every_film_is_linked_and_reads_back():
    pages = crawl(MOVIES_PATH, r"(?!/html/game/)")
    movies = {path: movie for path, body in pages.items() if (movie := parse_movie(body, path))}
    assert set(movies) == {film.path for film in FILMS}
    assert (len(movies), len(pages)) == (30, 34)
    for film in FILMS:
        movie = movies[film.path]
        assert (movie.titles, movie.translated_titles) == ([film.title], [film.english_title])
        assert (movie.year, movie.genres, movie.synopsis) == (film.year, film.genres, film.story)
        assert (movie.regions, movie.languages) == ([film.region], [film.language])
        assert (movie.directors, movie.actors) == (film.directors, film.actors)
        assert (movie.imdb_rating, movie.imdb_votes) == (film.rating, film.rating and film.votes)


def test_movie_pages_declare_gb2312_but_need_gbk():
    content_type, body = find(MOVIES_PATH, Edition(252))
    assert content_type == "text/html"
    assert b"charset=gb2312" in body
    assert "invented" in body.decode("gbk")
    with pytest.raises(UnicodeDecodeError):
        body.decode("gb2312")


def test_the_game_section_would_show_in_the_rows():
    games = {path: body for path, body in crawl(MOVIES_PATH, "/").items() if "/game/" in path}
    assert sum(parse_movie(body, path) is not None for path, body in games.items()) == 1
