import csv
import json

import pytest

from tests.support.project import wait_until
from tests.support.recorded import SHARED, needs_recordings, recorded_site
from tests.support.site import Reply, codes, country, country_routes, links, redirect

FIELDS = (
    "area population iso country capital continent tld currency_code currency_name phone "
    "postal_code_format postal_code_regex languages neighbours url"
)


def test_the_practice_site_is_crawled_once_and_kept_apart(project):
    real = project.write("output/countries.csv", "real rows")
    project.write(
        "local/settings.py", "from crawlproj.settings import *\nEXTENSIONS={'local.SaveStats': 0}"
    )
    first = project.crawl("countries", popen={})
    rows = project.rows("practice/countries.csv")
    assert first.err.count("practice site") == 1
    assert (len(rows), list(rows[0])) == (252, FIELDS.split())
    assert {row["iso"]: row["capital"] for row in rows}["NA"] == "Windhoek"
    for settings in ({}, {"HTTPCACHE_IGNORE_MISSING": True}):
        again = project.crawl("countries", **settings)
        assert "0 pages fetched, 280 from the cache, 252 items, 0 failures" in again.err
        assert "httpcache/store" not in again.stats
        assert project.rows("practice/countries.csv") == rows
    assert real.read_text() == "real rows"


def test_the_practice_command_serves_the_site_at_any_size(project):
    server = project.start("practice", "--countries", 300, "--log", "requests.jsonl")
    wait_until(lambda: "Ctrl-C" in server.err)
    project.crawl("countries", (project.folder / "runs/0.out").read_text().strip())
    server.signal(2)
    assert (server.wait().code, len(project.rows())) == (0, 300)
    assert not [hit for hit in project.lines("requests.jsonl") if "trap" in hit["path"]]


def test_only_index_and_view_pages_of_the_site_are_requested(project, site, make_site):
    other = make_site()
    shunned = ["/user/login?_next=/view/0", "/user/register?_next=/index/1", "/edit/0", "/search"]
    shunned += [
        "/iso/NA",
        "/continent/EU",
        "/continent/EU/index",
        "/trap/view/1",
        other.url + "/view/9",
    ]
    site.routes = {
        "/robots.txt": "User-agent: *\nDisallow: /trap",
        "/": links("/index/1", "view/0#top", "/view/away", *shunned),
        "/index/1": links("../view/1", "/view/0"),
        "/view/0": country("C0"),
        "/view/1": country("C1"),
        "/view/away": [Reply("", 500), redirect(other.url + "/view/9")],
    }
    project.crawl("countries", site)
    assert set(site.paths()) == {"/", "/index/1", "/view/0", "/view/1", "/view/away"}
    assert (project.column(), other.log) == (codes(2), [])
    assert site.log[0].headers["User-Agent"].startswith("crawlproj/")


def test_feeds_get_native_values(project, site):
    cells = {
        "area": "0 square kilometres",
        "capital": "",
        "neighbours": "ZA NA ",
        "languages": "en,af",
    }
    site.routes = {"/": links("/view/1"), "/view/1": country("NA", **cells)}
    project.crawl("countries", site, "-O", "items.jsonl")
    [item] = project.lines("items.jsonl")
    assert list(item) == FIELDS.split()
    names = "area", "population", "iso", "capital", "neighbours", "languages"
    assert [item[name] for name in names] == [0, 1000, "NA", None, ["ZA", "NA"], ["en", "af"]]


def test_a_view_page_without_the_table_is_a_counted_warning(project, site):
    site.routes = country_routes(3) | {"/view/1": "<html>Under repair</html>"}
    result = project.crawl("countries", site)
    assert result.err.count(f"{site.url}/view/1: the page has no country table") == 1
    assert (result.stats["pages/warnings"], project.column()) == (1, ["C0", "C2"])


@pytest.fixture
def expected_2017():
    with (SHARED / "data/countries/expected-2017.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        for number in ("area", "population"):
            row[number] = row[number].removesuffix(" square kilometres").replace(",", "")
        row["languages"] = "|".join(filter(None, row["languages"].split(",")))
        row["neighbours"] = "|".join(row["neighbours"].split())
    return {row["iso"]: {name: text.strip() for name, text in row.items()} for row in rows}


@needs_recordings
def test_the_recorded_site_gives_every_value(project, expected_2017):
    log = project.folder / "site.log"
    with recorded_site("--crawl-delay", 0, "--log", log) as url:
        for _ in range(2):
            project.crawl("countries", url, CSV_EXCEL=False)
            rows = {row["iso"]: row for row in project.rows() if row.pop("url")}
            assert rows == expected_2017
    paths = [json.loads(line)["path"] for line in log.read_text().splitlines()]
    assert len(rows) == 252 and len(paths) == len(set(paths)) == 281
    assert project.cache_file.stat().st_size < 281 * (1000 + 2 * 120)  # With two runs.


@needs_recordings
@pytest.mark.parametrize(
    ("edition", "prefix", "expected"),
    [("2016", "", ["AL", "AQ"]), ("2019", "/places/default", ["BN", "KH"])],
)
def test_other_editions(project, site, edition, prefix, expected):
    for path in (SHARED / f"data/countries/edition-{edition}").iterdir():
        site.routes[f"{prefix}/{path.stem.replace('-', '/', 1)}"] = path.read_bytes()
    site.routes["/"] = links(*site.routes)
    project.crawl("countries", site)
    assert project.column() == expected
    assert all(row["country"] and row["area"] for row in project.rows())
