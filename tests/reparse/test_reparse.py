"""What a reparse does in either way."""

import pytest

from tests.support import stores
from tests.support.databases import stored_rows
from tests.support.reparsing import edit_parser, reparse, was_a_replay
from tests.support.shop import REFRESH
from tests.support.site import codes, country, country_routes, links, redirect


def test_it_gives_a_crawls_items_from_expired_pages_on_every_backend(project, site, cache_url):
    site.routes = country_routes(20) | {"/view/1": redirect("/view/x"), "/view/x": country("C1")}
    del site.routes["/view/2"]
    project.settings["HTTPCACHE_URL"] = cache_url
    project.crawl("countries", site, "-O", "crawled.jsonl")
    rows, asked = project.rows(), len(site.log)
    (project.folder / "output/countries.csv").unlink()
    reparse(project, "countries", "-O", "reparsed.jsonl", HTTPCACHE_EXPIRATION_SECS=0.001)
    assert (project.rows(), len(site.log)) == (rows, asked)
    crawled, reparsed = (
        sorted(project.lines(f"{n}.jsonl"), key=str) for n in ("crawled", "reparsed")
    )
    assert reparsed == crawled and len(crawled) == 19


def test_items_reach_the_databases_and_the_practice_folder(project, new_url):
    url = new_url("mysql")
    project.crawl("movies")
    rows = project.rows("practice/movies.csv")
    assert reparse(project, "movies", "--json", MYSQL_URL=url).json["counts"]["items"] == 30
    assert project.rows("practice/movies.csv") == rows
    assert len(stored_rows(url, "practice_movies")) == 30


def test_two_sites_and_two_spiders_do_not_mix(project, site, make_site):
    other = make_site(routes={"/": links("/view/9"), "/view/9": country("XX")})
    site.routes = country_routes(3)
    del site.routes["/view/2"]
    project.crawl("countries", site)
    assert "no pages of site" in reparse(project, "site", start_url=other.url, code=1).err
    project.crawl("site", site)
    project.crawl("countries", other)
    reparse(project, "countries")
    assert project.column() == ["XX"]
    (project.folder / "output/runs.sqlite").unlink()
    assert "Choose a site" in reparse(project, "countries", code=1).err
    reparse(project, "countries", start_url=site.url)
    reparse(project, "site")
    assert (project.column(), project.column("status", "site.csv")) == (
        codes(2),
        ["200"] * 3 + ["404"],
    )


@pytest.mark.parametrize("independent", [False, True])
def test_a_filtered_run_leaves_the_complete_csv(project, site, independent):
    site.routes = country_routes(3)
    edit_parser(project, independent=independent)
    project.crawl("edited", site)
    result = reparse(project, "edited", "--url", "/view/1", "--status", "2xx", "--newer-than", "1h")
    assert "the filters chose only some" in result.err and was_a_replay(result) != independent
    assert project.column(name="edited.csv") == codes(3)
    assert project.column(name="edited.partial.csv") == ["C1"]
    reparse(project, "edited", "--older-than", "1h", code=1)


def test_pages_that_left_the_cache_do_not_leave_the_csv(project, site):
    site.routes = country_routes(3)
    project.crawl("countries", site)
    project.run("cache", "rm", site.url + "/view/1")
    assert "/view/1: the page is not in the cache" in reparse(project, "countries", code=1).err
    assert project.column() == codes(3)


def test_a_delisted_page_gives_no_row(project, site):
    site.routes = country_routes(3)
    project.crawl("countries", site)
    site.routes = country_routes(2)
    project.crawl("countries", site, **REFRESH)
    assert not was_a_replay(reparse(project, "countries"))
    assert project.column() == codes(2)


def test_after_an_unfinished_crawl_the_complete_csv_stays(shop):
    shop.crawl()
    shop.prices = dict.fromkeys(shop.prices, 20)
    shop.crawl(CLOSESPIDER_ITEMCOUNT=1, CONCURRENT_REQUESTS=1, **REFRESH)
    assert "since run 2 did not finish" in reparse(shop.project, "shop").err
    assert set(shop.project.column("price", "shop.csv")) == {"10"}


def test_after_a_suspect_run_only_a_mended_parser_replaces_the_csv(shop):
    project = shop.project
    shop.crawl()
    shop.broken = lambda path: '<p class="cost">20</p>' if "/p/" in path else None
    shop.crawl(code=1, **REFRESH)
    assert "price: 100% → 0% filled" in reparse(project, "shop", code=1).err
    assert set(project.column("price", "shop.csv")) == {"10"}
    source = project.folder / "local/spiders.py"
    source.write_text(source.read_text().replace(".price::", ".cost::"))
    reparse(project, "shop")
    assert set(project.column("price", "shop.csv")) == {"20"}


@pytest.mark.parametrize("independent", [False, True])
def test_it_can_be_closed_by_a_limit_or_a_callback_and_skips_ban_pages(project, site, independent):
    site.routes = country_routes(20)
    edit_parser(project, independent=independent)
    project.crawl("edited", site, CONCURRENT_REQUESTS=1)
    assert "closespider_itemcount" in reparse(project, "edited", CLOSESPIDER_ITEMCOUNT=5).err
    assert "1 failure:" in reparse(project, "edited", HTTPCACHE_BAN_PATTERNS="of C7", code=1).err
    edit_parser(
        project,
        "if item.iso == 'C10': raise scrapy.exceptions.CloseSpider('enough')",
        independent=independent,
    )
    assert "(enough)" in reparse(project, "edited", code=1).err
    assert "C10" not in project.column(name="edited.partial.csv")
    assert len(project.rows("edited.csv")) == 20


@pytest.mark.parametrize("independent", [False, True])
def test_failing_and_damaged_pages_are_reported_and_the_rest_go_on(project, site, independent):
    site.routes = country_routes(4)
    edit_parser(project, independent=independent)
    project.crawl("edited", site)
    edit_parser(project, "assert item.iso != 'C1', 'my bug'", independent=independent)
    stores.damage(f"sqlite:///{project.cache_file}", "/view/2")
    result = reparse(project, "edited", code=1)
    assert f"{site.url}/view/1: the parser failed: AssertionError: my bug" in result.err
    assert f"{site.url}/view/2: the" in result.err and "damaged" in result.err
    assert project.column(name="edited.partial.csv") == ["C0", "C3"]
    assert project.column(name="edited.csv") == codes(4)


def test_the_tools_can_look_at_an_expired_page(project, site):
    site.routes["/a"] = ["old", "new"]
    url = f"{site.url}/a"
    project.crawl("site", url)
    project.settings["HTTPCACHE_EXPIRATION_SECS"] = 0.001
    assert project.run("shell", url, "--offline", "-c", "response.text").out == "old\n"
    assert project.run("fetch", url).out == "new\n"
    assert project.run("fetch", url, "--as-of", 1).out == "old\n"
    assert f"{url}b is not in the cache" in project.run("fetch", url + "b", "--offline").err
    assert "is not a date" in project.run("parse", url, "--as-of", "soon").err
    assert site.paths() == ["/a", "/a"]
