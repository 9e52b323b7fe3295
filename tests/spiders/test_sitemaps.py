import gzip
from contextlib import suppress

import pytest
from hypothesis import given

from crawlproj.cache.sitemaps import is_sitemap, read_sitemap
from tests.support.fuzz import chances, damaged, seeded
from tests.support.site import Reply, codes, country_routes, sitemap


@pytest.fixture
def mapped(site):
    site.routes = country_routes(3)
    del site.routes["/"]
    pages = dict.fromkeys(site.url + path for path in [*site.routes, "/user/login"])
    packed = Reply(
        gzip.compress(sitemap(pages).encode()), headers={"Content-Type": "application/gzip"}
    )
    index = sitemap({f"{site.url}/a.xml.gz": None}, "sitemapindex")
    site.routes |= {"/a.xml.gz": packed, "/index.xml": index}
    return site


@pytest.mark.parametrize("argument", ["start_url", "urls"])
@pytest.mark.parametrize("where", ["/index.xml", "a.xml.gz", "index.xml"])
def test_a_sitemap_is_a_start(project, mapped, argument, where):
    (project.folder / "a.xml.gz").write_bytes(mapped.routes["/a.xml.gz"].body)
    project.write("index.xml", mapped.routes["/index.xml"])
    project.crawl("countries", **{argument: mapped.url * (where[0] == "/") + where})
    assert project.column() == codes(3) and "/user/login" not in mapped.paths()
    assert "3 items, 0 failures" in project.run("reparse", "countries").err


def test_site_takes_just_a_sitemaps_pages(project, mapped):
    project.crawl("site", f"{mapped.url}/a.xml.gz", deny=".")
    assert len(project.rows("site.csv")) == 5


def test_one_that_names_another_host_is_read_as_this_ones(project, site):
    site.routes = country_routes(2) | {"/s": sitemap({"http://old.test/view/1": None})}
    assert "names old.test" in project.crawl("countries", f"{site.url}/s").err
    assert project.column() == ["C1"]


def test_one_that_is_cut_short_is_a_failure(project, mapped):
    mapped.routes["/s"] = sitemap(dict.fromkeys(f"{mapped.url}/view/{n}" for n in range(2)))[:-30]
    assert "cut short" in project.crawl("countries", f"{mapped.url}/s", code=1).err


def test_a_bom_a_comment_and_a_bare_ampersand():
    body = b"\xef\xbb\xbf<!-- a -->\n<urlset><url><loc>http://a.test/?a=1&b=2</loc></url></urlset>"
    assert is_sitemap(body) and not is_sitemap(b"<html><urlset>")
    assert [each.url for each in read_sitemap(body)] == ["http://a.test/?a=1&b=2"]


@seeded
@given(chances)
def test_damage_gives_addresses_or_one_kind_of_error(chance):
    whole = sitemap({f"http://a.test/{n}": "2020-01-02" for n in range(3)}).encode()
    if is_sitemap(body := damaged(chance.choice([whole, gzip.compress(whole, mtime=0)]), chance)):
        with suppress(ValueError):
            assert all(isinstance(each.url, str) for each in read_sitemap(body))
