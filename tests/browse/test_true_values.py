"""Cases in which a screen could show what is not so."""

import json

from tests.support import stores
from tests.support.browsing import Browse, follow, texts
from tests.support.shop import REFRESH
from tests.support.site import Reply, links, redirect

PAGE = "http://shop.test/p"
ECHO = """
class Echo(scrapy.Spider):
    name, item_key, volatile_fields = "echo", "id", ["seen", "offer.seen"]

    async def start(self):
        yield scrapy.Request(self.start_url + "/")

    def parse(self, response):
        yield response.json()
"""


def crawl_rows(project, site, *rows):
    project.spiders(ECHO)
    for row in rows:
        site.routes["/"] = json.dumps({"id": 1} | row)
        project.crawl("echo", site, RUN_CHECKS=False, ROBOTSTXT_OBEY=False, **REFRESH)
    return Browse(project)


def typed(url, body, content_type, kind, **fields):
    return stores.entry(url, body, headers=[("Content-Type", content_type)], kind=kind, **fields)


def test_a_suspect_runs_value_is_neither_the_rows_nor_in_its_chart(their_shop, tab):
    for price, code in ((24, 0), (25, 0), (0, 1), (25, 0)):
        their_shop.prices = {n: price and price + n for n in range(40)}
        their_shop.crawl(code=code, **REFRESH)
    browse = Browse(their_shop.project)
    tab.goto(browse.url("row", series=1, key=0))
    assert texts(tab, "#values tr") == ["id 0", "price 25"]
    assert texts(tab, "figcaption") == ["price 25 lowest 24, highest 25"]
    titles = tab.locator("svg title").all_text_contents()
    assert titles == ["Run 1: 24", "Run 2: 25", "Run 4: 25"]
    assert "not kept price 25 → 0" in texts(tab, "#history tr.suspect")[0]


def test_a_row_has_only_true_charts_marked_changes_and_no_old_value_as_current(project, site, tab):
    text = "word " * 83
    old = {"a": "999 €", "b": "900K", "c": "3 °C", "text": f"{text}start", "n": "5"}
    new = {"a": "1.299 €", "b": "1.2M", "c": "−5 °C", "text": f"{text}close", "n": 5}
    days = [
        row | {"seen": day, "offer": {"n": 1, "seen": day}}
        for row, day in ((old, "Monday"), (new, "Tuesday"), (new, "Friday"))
    ]
    browse = crawl_rows(project, site, *days)
    tab.goto(browse.url("row", series=1, key=1))
    assert texts(tab, "figcaption") == ["c −5 °C lowest −5 °C, highest 3 °C"]
    warm, cold, _ = (dot.bounding_box()["y"] for dot in tab.locator("circle").all())
    assert warm < cold
    assert {"start", "close"} <= set(texts(tab, "#history mark"))
    assert 'n "5" → 5' in texts(tab, "#history .wide div")
    assert "day" not in tab.inner_text("main")
    tab.click("summary")
    assert "as they were in run 2" in texts(tab, "#volatile")[0]
    assert "seen Tuesday" in texts(tab, "#volatile tr")
    follow(tab, "a:text-is('All rows')")
    assert "day" not in tab.inner_text(".data")


def test_a_crawl_of_a_stopped_site_is_a_warning(their_shop, site, tab):
    their_shop.crawl()
    their_shop.broken = {"/p/1": Reply("down", 503)}.get
    their_shop.crawl(RETRY_ENABLED=False, **REFRESH)
    browse = Browse(their_shop.project)
    tab.goto(browse.address)
    assert texts(tab, "#spiders .badge.stale") == ["good, with a warning"]
    assert "1 page served from an expired copy" in texts(tab, "#spiders .cause")[0]
    site.stop()
    their_shop.crawl(RETRY_ENABLED=False, **REFRESH)
    tab.reload()
    assert texts(tab, "#spiders .badge.stale") == ["stale"]
    follow(tab, "#spiders .badge")
    assert "expired copies stood in for 51 pages" in texts(tab, ".notice.warn")[0]


def test_a_blamed_page_is_compared_with_the_last_good_runs_where_it_differs(their_shop, site, tab):
    their_shop.crawl()
    for name in ("cost", "amount"):
        page = f'<p class="{name}">10</p>'
        their_shop.broken = lambda path, page=page: page if path.startswith("/p/") else None
        their_shop.crawl(code=1, **REFRESH)
    their_shop.broken = lambda path: None
    their_shop.crawl(**REFRESH)
    browse = Browse(their_shop.project)
    tab.goto(browse.url("run", number=3))
    follow(tab, ".lines a:text-is('Compare')")
    assert texts(tab, ".diff mark") == ["price", "amount"]
    assert [text[:5] for text in texts(tab, ".diff th")] == ["Run 1", "Run 3"]

    follow(tab, "a:text-is('Selector')")
    tab.fill("[name=query]", ".price::text")
    follow(tab, "[name=query]", "Enter")
    said = "40 pages that product got in run 3. It finds nothing on 40 of them."
    assert texts(tab, "#alike p")[0] == said
    assert texts(tab, "#versions p") == ["4 versions. It finds nothing on 2 of them."]
    assert texts(tab, "#versions .trial > div") == ["nothing", "nothing", "10", "10"]
    follow(tab, "a:text-is('Source')")
    follow(tab, "a:text-is('Selector')")
    assert texts(tab, "#alike p")[0] == said

    tab.goto(browse.url("selector", url=f"{site.url}/p/1", version=2, query=".price"))
    assert texts(tab, "#alike p")[0] == said.replace("run 3", "run 2")


def test_a_link_to_two_versions_outlasts_a_prune_and_the_old_one_is_on_the_left(
    foreign, cache, tab
):
    day = 86400
    stores.put(cache, *(stores.entry(PAGE, b"<p>v%d" % n, age=(9 - n) * day) for n in range(1, 6)))
    browse = Browse(foreign)
    kept = {}
    for number, pair in ((1, ["v1", "v2"]), (4, ["v3", "v4"])):
        tab.goto(browse.url("page", url=PAGE, version=number))
        follow(tab, "a:text-is('Compare')")
        assert texts(tab, ".diff td") == pair
        kept[number] = tab.url
    assert foreign.run("cache", "prune", HTTPCACHE_HISTORY_SECS=6.5 * day).code == 0
    tab.goto(kept[4])
    assert texts(tab, ".diff td") == ["v3", "v4"] and "of 5" not in texts(tab, ".facts")[0]
    tab.goto(kept[1])
    assert "has been deleted" in texts(tab, "[role=alert]")[0]


def test_pages_are_shown_found_and_compared_as_they_were_sent(foreign, cache, tab):
    script = "<script>" + "f(1);" * 1800 + "%s</script>"
    table = "<table><tr><td>Area<td>244\u00a0820 km</table>"
    numbers = b'{"price": %s, "id": 1234567890.123456789}'
    feed = b"<rss><item><title><![CDATA[Rain & <b>wind</b>]]></title><rate x='1.2'/></item></rss>"
    location = [("Location", "/städte".encode().decode("latin-1"))]
    stores.put(
        cache,
        stores.entry(PAGE, (script % "old()").encode(), age=9),
        stores.entry(PAGE, (script % "new()").encode()),
        typed(f"{PAGE}/table", table.encode(), "text/html; charset=utf-8", "html"),
        typed(f"{PAGE}/api", numbers % b"19.9", "application/json", "json", age=9),
        typed(f"{PAGE}/api", numbers % b"19.90", "application/json", "json"),
        typed(f"{PAGE}/feed", feed, "application/rss+xml", "xml"),
        stores.entry(f"{PAGE}/meta", b'<meta http-equiv="refresh" content="0; url=/p/table">'),
        stores.entry(f"{PAGE}/moved", b"", status=301, headers=location),
        stores.entry("http://shop.test/st%C3%A4dte", b"<p>Towns"),
    )
    browse = Browse(foreign)
    tab.goto(browse.url("page", url=PAGE, tab="compare"))
    assert texts(tab, ".diff mark") == ["old", "new"] and len(tab.inner_text(".diff")) < 500
    tab.goto(browse.url("pages", text="Area\t244\u00a0820"))
    assert texts(tab, ".hit a") == [f"{PAGE}/table"]
    tab.goto(browse.url("page", url=f"{PAGE}/api"))
    assert texts(tab, "pre") == ['{ "price": 19.90, "id": 1234567890.123456789 }']
    assert "changed" in texts(tab, ".timeline li")[0]
    tab.goto(browse.url("page", url=f"{PAGE}/feed", tab="text"))
    assert tab.inner_text("pre") == "Rain & <b>wind</b>\nx=1.2"
    for path, text in (("meta", "Area"), ("moved", "Towns")):
        tab.goto(browse.url("page", url=f"{PAGE}/{path}"))
        follow(tab, "#content a")
        assert text in tab.frames[1].inner_text("body")
    tab.goto(browse.url("page", url=f"{PAGE}/moved", tab="headers"))
    assert texts(tab, ".pairs td") == ["/städte"]
    assert foreign.run("cache", "grep", "--text", "Area\t244\u00a0820").code == 0
    assert '+ "price": 19.90' in foreign.run("cache", "diff", f"{PAGE}/api").out
    diff = foreign.run("cache", "diff", "--source", PAGE).out
    assert "old()" in diff and "new()" in diff and len(diff) < 500


def test_redirects_failures_and_forbidden_links_lead_to_what_was_so(shop, site, tab):
    site.routes["/robots.txt"] = "User-agent: *\nDisallow: /p/9"
    shop.prices = {1: 10, 2: 10, 3: 10}
    routes = {"/shelf/0": links("/p/0", "/p/3", "/p/9"), "/p/0": redirect("/p/1")}
    shop.broken = routes.get
    shop.crawl()
    shop.prices[1], routes["/p/0"] = 20, redirect("/p/1", 301)
    shop.crawl(**REFRESH)
    routes["/p/3"] = Reply("Denied", 403)
    shop.crawl(code=1, **REFRESH)
    browse = Browse(shop.project)
    for place, price in (({"version": 1}, "10"), ({"run": 1}, "10"), ({}, "20")):
        tab.goto(browse.url("page", url=f"{site.url}/p/0", **place))
        follow(tab, "#content a")
        assert tab.frames[1].inner_text(".price") == price
    tab.goto(browse.url("run", number=3))
    assert texts(tab, ".lines li:has-text('/p/9')") and not texts(tab, "li:has-text('/p/9') a")
    follow(tab, "li:has-text('/p/3') a")
    assert texts(tab, ".facts .badge") == ["403"]
    assert texts(tab, "#freshness p")[0].startswith("Hit")
    follow(tab, "a:text-is('Compare')")
    assert texts(tab, ".diff .old")[0] == "10" and "Denied" in texts(tab, ".diff .new")


def test_a_view_with_no_good_run_behind_it_says_what_there_is(their_shop, site):
    their_shop.prices = {0: 10, 1: 10, 2: 10}
    their_shop.broken = {"/p/2": Reply("no", 403)}.get
    their_shop.crawl(code=1)
    their_shop.prices[0], their_shop.broken = 11, {"/p/1": Reply("no", 403)}.get
    their_shop.crawl(code=1, **REFRESH)
    their_shop.crawl(region="north", code=1, **REFRESH)
    browse = Browse(their_shop.project)
    assert browse("page", url=f"{site.url}/p/0", run=1, tab="compare").texts("mark") == ["10", "11"]
    failure = browse("page", url=f"{site.url}/p/1", run=2, tab="compare")
    assert failure.texts(".diff .old") == ["10"] and not failure.alert
    assert browse("changes", old=1, new=2).texts("#changes .badge") == ["changed", "added"]
    assert "Run 1 has no row" in browse("row", series=1, key=2, run=1).alert
    assert "with other rows" in browse("rows", series=1, run=3).alert


def test_a_row_outlasts_the_pruned_run_that_gave_it(their_shop):
    their_shop.crawl(city="Oslo")  # The last run of a series is never pruned.
    for _ in range(3):
        their_shop.crawl(RUN_HISTORY_SECS=1e-9)
    view = Browse(their_shop.project)("row", series=2, key=0)
    assert view.texts("#values td") == ["0", "10"] and "since run 2, which has" in view.html
    said = their_shop.project.run("changes", "shop", "--since", "2001-01-01").err
    assert "The runs before run 4 have been pruned" in said
    said = their_shop.project.run("rows", "shop", "--as-of", "2001-01-01").err
    assert "RUN_HISTORY_SECS has pruned its older runs" in said
