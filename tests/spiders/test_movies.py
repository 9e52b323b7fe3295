import json
import re

import pymongo

from crawlproj.practice.films import FILMS
from tests.support import stores
from tests.support.databases import mysql_rows
from tests.support.recorded import SHARED, needs_recordings
from tests.support.site import Reply, links

NO_CHARSET = {"Content-Type": "text/html"}


def film(title):
    page = f"<meta charset=gb2312><p>◎片　　名　{title}<br>◎年　　代　2020<br>◎导演 某人</p>"
    return Reply(page.encode("gbk"), headers=NO_CHARSET)


def test_the_practice_section_gives_every_film(project):
    project.crawl("movies")
    rows = project.rows("practice/movies.csv")
    assert len(rows) == len(FILMS)
    assert "囧途邮差与企鹅" in str(rows) and "\ufffd" not in str(rows)


def test_link_rules_and_hourly_lists(project, site, other_site):
    details = ["/html/gndy/dyzz/20160311/50454.html", "/html/tv/a/b/2020/1.html", "/i/113459.html"]
    shunned = ["/html/game/x/20160311/1.html", "/html/game/index.html", "/plus/search.php"]
    lists = ["/html/gndy/dyzz/list_23_2.html", "/html/gndy/dyzz/index_2.html"]
    site.routes = {path: film("囧") for path in [*details, "/i/2.html"]} | {
        "/": links(
            "/html/gndy/dyzz/", other_site.url + details[0], "ftp://a.test/1.html", *shunned
        ),
        "/html/gndy/dyzz/": links("list_23_2.html", "index_2.html"),
        lists[0]: [links(*details), links(*details, "/i/2.html")],
        lists[1]: links(),
    }
    project.crawl("movies", site)
    assert sorted(site.paths()) == sorted(["/", "/html/gndy/dyzz/", *lists, *details])
    assert (project.column("titles", "movies.csv"), other_site.log) == (["囧"] * 3, [])
    site.log.clear()
    stores.age_by(f"sqlite:///{project.cache_file}", 3700)
    project.crawl("movies", site, HTTPCACHE_EXPIRATION_PATTERNS={"index_2": 0})
    assert sorted(site.paths()) == sorted(["/", "/html/gndy/dyzz/", lists[0], "/i/2.html"])
    assert len(project.rows("movies.csv")) == 4


@needs_recordings
def test_recorded_films_reach_every_output(project, site, new_url):
    expected = json.loads((SHARED / "data/movies/expected.json").read_text(encoding="utf-8"))
    for number, name in enumerate(expected):
        page = (SHARED / "data/movies/detail" / name).read_bytes()
        site.routes[f"/i/{number}.html"] = Reply(page, headers=NO_CHARSET)
    site.routes["/"] = links(*site.routes)
    mongo_url, mysql_url = new_url("mongodb"), new_url("mysql")
    project.crawl("movies", site, MONGO_URL=mongo_url, MYSQL_URL=mysql_url)
    with pymongo.MongoClient(mongo_url) as client:
        documents = list(client.get_database().movies.find())

    def as_text(value):
        return "|".join(value) if isinstance(value, list) else "" if value is None else str(value)

    outputs = (
        (project.rows("movies.csv"), as_text),
        (documents, None),
        (mysql_rows(mysql_url, "movies"), None),
    )
    for rows, convert in outputs:
        by_url = {row["url"]: row for row in rows}
        assert len(rows) == 7
        for number, values in enumerate(expected.values()):
            row = by_url.get(f"{site.url}/i/{number}.html")
            assert (row is None) == (values is None)
            for field, value in (values or {}).items():
                if field == "synopsis_starts":
                    assert row["synopsis"].startswith(value)
                else:
                    assert row[field] == (convert(value) if convert else value)


@needs_recordings
def test_recorded_lists_give_their_detail_and_next_page_links(project, site):
    page = (SHARED / "data/movies/list/gndy-dyzz-list_23_1.html").read_bytes()
    lists = {"/html/gndy/dyzz/list_23_1.html": page}
    for name, path in (
        ("home", "/index.html"),
        ("tv-hytv-list_71_1", "/html/tv/hytv/index.html"),
        ("tv-rihantv-list_8_1", "/html/tv/rihantv/index.html"),
    ):
        lists[path] = (SHARED / f"data/movies/list/{name}.html").read_bytes()
    site.routes = {path: Reply(body, headers=NO_CHARSET) for path, body in lists.items()}
    site.routes["/"] = links(*lists)
    project.crawl("movies", site, code=1)
    listed = {
        p.decode()
        for body in lists.values()
        for p in re.findall(rb'href="(/html/[^"]+)" class="ulink"', body)
    }
    following = {
        "/html/gndy/dyzz/list_23_2.html",
        "/html/tv/hytv/list_71_2.html",
        "/html/tv/rihantv/list_8_2.html",
    }
    assert len(listed) >= 75
    assert listed | following <= set(site.paths())
    assert not [path for path in site.paths() if "/game/" in path]


def test_a_detail_page_with_no_film_is_counted(project, site):
    site.routes = {
        "/": links("/i/1.html", "/i/2.html"),
        "/i/1.html": "◎片名 远山的呼唤",
        "/i/2.html": "-",
    }
    assert (
        f"1 warning:\n  {site.url}/i/2.html: the page describes no"
        in project.crawl("movies", site).err
    )
