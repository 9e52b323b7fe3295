"""Each screen, as a person uses it in Chromium."""

import base64
import json
import re
import shlex
from urllib.parse import urljoin

from parsel import Selector

from tests.support import stores
from tests.support.browsing import Browse, expect, follow, texts
from tests.support.shop import REFRESH, SPIDER
from tests.support.site import links

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
SITE = "http://shop.test"


def typed(url, body, content_type, kind, **fields):
    headers = [("Content-Type", content_type)]
    return stores.entry(SITE + url, body, headers=headers, kind=kind, **fields)


def last_request(browse, run):
    return re.findall(r"exchange=([\w.]+)", browse("requests", run=run).html)[-1]


def test_links_lead_from_the_overview_to_a_run_a_row_its_page_and_a_selector(three_days, site, tab):
    browse, asked = Browse(three_days.project), len(site.log)
    tab.goto(browse.address)
    assert texts(tab, "#cache tbody td")[:2] == [site.url.removeprefix("http://"), "53"]
    follow(tab, "a:text-is('shop')")
    assert texts(tab, ".notice") == ["Run 3 is suspect: price: 100% → 22% filled"]
    assert texts(tab, "tr .badge") == ["suspect", "good", "good"]
    bars = tab.get_by_role("img", name="price in each run: 100% 100% 22%").locator(
        "rect:not(.ground)"
    )
    heights = [bar.bounding_box()["height"] for bar in bars.all()]
    assert heights[0] == heights[1] > 4 * heights[2] > 0
    fills = bars.evaluate_all("bars => bars.map(bar => getComputedStyle(bar).fill)")
    assert fills[0] == fills[1] != fills[2]

    follow(tab, "a:text-is('Run 2')")
    assert texts(tab, ".figures dd")[:4] == ["40", "1", "1", "1"]
    assert texts(tab, "#changes tbody tr") == [
        "changed 3 price 10 → 12 Page",
        "added 40 id 40 price 10 Page",
        "gone 5 id 5 price 10 Page",
    ]
    follow(tab, "a:has-text('Changed 1')")
    assert texts(tab, "#changes .key") == ["3"]

    follow(tab, "#changes .key a")
    assert texts(tab, "#history .wide") == ["price 10 → 12", "id 3 price 10"]
    assert texts(tab, "figcaption") == ["price 12 lowest 10, highest 12"]
    first, second = (dot.bounding_box() for dot in tab.locator("circle").all())
    assert first["x"] < second["x"] and first["y"] > second["y"]

    follow(tab, "#history tr:has(.added) a:text-is('Page')")
    assert "Version 1 of 2" in texts(tab, ".facts")[0]
    expect(tab.frame_locator("iframe").locator(".price")).to_have_text("10")
    assert "Decided by: HTTPCACHE_EXPIRATION_SECS" in texts(tab, "#freshness p")
    follow(tab, ".timeline a:has-text('changed')")
    expect(tab.frame_locator("iframe").locator(".price")).to_have_text("12")
    follow(tab, "a:text-is('Source')")
    assert texts(tab, "pre") == ['<p class="price">12</p>']
    follow(tab, "a:text-is('Headers')")
    assert "Content-Type text/html; charset=utf-8" in texts(tab, ".pairs tr")
    follow(tab, "a:text-is('Compare')")
    assert texts(tab, ".diff mark") == ["10", "12"]
    tab.select_option("[name=how]", "look")
    follow(tab, "button:text-is('Compare')")
    assert [frame.inner_text(".price") for frame in tab.frames[1:]] == ["10", "12"]

    follow(tab, "a:text-is('Selector')")
    for query in (".price::text", "//p[@class]/text()"):
        tab.fill("[name=query]", query)
        follow(tab, "[name=query]", "Enter")
        assert texts(tab, "#here li") == ["12"]
        assert texts(tab, "#versions .value") == ["12", "10"]
        found = texts(tab, "#alike .trial > div")
        said = "40 pages that product got in run 3. It finds nothing on 31 of them."
        assert texts(tab, "#alike p")[0] == said
        assert found[:31] == ["nothing"] * 31 and "nothing" not in found[31:] != []
        expect(tab.locator("#sample")).to_be_hidden()
    tab.fill("[name=query]", "p[")
    follow(tab, "[name=query]", "Enter")
    assert "That does not work as CSS" in texts(tab, "[role=alert]")[0]
    assert tab.input_value("[name=query]") == "p["

    tab.goto(browse.url("run", number=3))
    assert "price: 100% → 22% filled" in texts(tab, ".lines li")
    follow(tab, ".lines a")
    assert texts(tab, ".diff td")[2:] == ['<p class="price">10</p>', "<p>Sold out</p>"]
    assert len(site.log) == asked


def test_every_screen_fits_a_narrow_window_in_light_and_dark(three_days, site, tab):
    browse, page = Browse(three_days.project), {"url": f"{site.url}/p/3"}
    views = [
        browse.url(),
        browse.url("spider", name="shop"),
        browse.url("runs", series=1),
        browse.url("rows", series=1),
        browse.url("changes", old=1, new=3),
        browse.url("requests", run=3),
        browse.url("request", run=3, exchange=last_request(browse, 3)),
        browse.url("run", number=3),
        browse.url("row", series=1, key=3),
        browse.url("pages", text="sold", status=200),
        browse.url("page", tab="compare", **page),
        browse.url("selector", query="p", **page),
    ]
    colours = "['backgroundColor', 'color'].map(name => getComputedStyle(document.body)[name])"
    tab.set_viewport_size({"width": 360, "height": 700})
    for view in views:
        assert tab.goto(view).status == 200
        assert tab.evaluate("document.documentElement.scrollWidth") == 360, view
        for scheme in ("light", "dark"):
            tab.emulate_media(color_scheme=scheme)
            ground, ink = (int(c[4:].partition(",")[0]) for c in tab.evaluate(colours))
            assert (ground - ink if scheme == "light" else ink - ground) > 150


def test_pages_are_searched_and_paged_by_keyboard(foreign, cache, tab):
    pages = [stores.entry(f"{SITE}/{n}", b"<p>Item <b>%d</b></p>" % n) for n in range(120)]
    stores.put(cache, *pages, stores.entry(f"{SITE}/lost", b"Item", status=404))
    browse = Browse(foreign)
    tab.goto(browse.address)
    for _ in range(4):
        tab.keyboard.press("Tab")
    follow(tab, ":focus", "Enter")
    listed = texts(tab, ".hit a")
    while tab.locator("[rel=next]").count():
        follow(tab, "[rel=next]", "Enter")
        listed += texts(tab, ".hit a")
    assert listed == [*(page.url for page in pages), f"{SITE}/lost"]
    tab.get_by_label("In the text").fill("item 11")
    follow(tab, ":focus", "Enter")
    assert texts(tab, ".excerpt") == ["Item 11", *(f"Item 11{n}" for n in range(10))]
    tab.get_by_label("In the text").fill("item")
    tab.locator("summary").press("Enter")
    tab.get_by_label("Status").fill("4xx")
    follow(tab, ":focus", "Enter")
    assert texts(tab, ".hit a") == [f"{SITE}/lost"]


def test_each_kind_of_page_shows_sensibly(foreign, cache, tab):
    styled = b'<link rel=stylesheet href="/css/a.css"><h1>Hi</h1><img src="dot.png"><img src="no">'
    stores.put(
        cache,
        typed("/gbk", '<meta charset="gbk"><p>电影天堂</p>'.encode("gbk"), "text/html", "html"),
        typed("/api", json.dumps({"name": "Zoë"}).encode(), "application/json", "json"),
        typed("/untyped", b' [ {"a": 1}]', "text/html", "html"),
        typed("/dot.png", PNG, "image/png", "binary"),
        typed("/file.pdf", b"%PDF-\x00\xff" * 999, "application/pdf", "binary"),
        typed("/large", b"<p>" + b"long line " * 1_100_000 + b"<p>end", "text/html", "html"),
        typed("/styled", styled, "text/html", "html"),
        typed("/css/a.css", b'@import "b.css"; h1 { color: #010203 }', "text/css", "text"),
        typed("/css/b.css", b"h1 { background: url(../dot.png) }", "text/css", "text"),
        stores.entry(f"{SITE}/moved", b"", status=301, headers=[("Location", "/gbk")]),
    )
    browse = Browse(foreign)

    def look(path, **more):
        assert tab.goto(browse.url("page", url=SITE + path, **more)).status == 200

    look("/moved")
    follow(tab, "#content a")
    assert tab.frames[1].inner_text("p") == "电影天堂"
    look("/api")
    assert tab.inner_text("pre") == '{\n "name": "Zoë"\n}'
    look("/untyped")
    assert texts(tab, "#content") == ['[ { "a": 1 } ]']
    look("/dot.png")
    assert tab.evaluate("document.querySelector('.picture img').naturalWidth") == 1
    look("/file.pdf")
    assert "application/pdf" in texts(tab, ".notice")[0]
    assert texts(tab, "pre")[0].startswith("25 50 44 46 2d 00 ff")
    look("/large")
    assert "too large" in texts(tab, ".notice")[0] and len(tab.inner_text("pre")) == 100_000
    look("/large", offset=10_999_990)
    assert texts(tab, "pre") == ["long line end"]
    look("/styled")
    frame = tab.frames[1]
    expect(frame.locator("h1")).to_have_css("color", "rgb(1, 2, 3)")
    background = f'url("data:image/png;base64,{base64.b64encode(PNG).decode()}")'
    expect(frame.locator("h1")).to_have_css("background-image", background)
    assert frame.evaluate("[...document.images].map(image => image.naturalWidth)") == [1, 0]


def test_a_slow_search_shows_progress_holds_up_no_other_view_and_can_be_stopped(
    foreign, cache, tab
):
    stores.put(cache, stores.entry(f"{SITE}/", b"<p>ab"), stores.entry(f"{SITE}/a", b"a" * 200))
    browse = Browse(foreign)
    tab.goto(browse.url("pages", text="(a+)+b", regex="on"), wait_until="commit")
    expect(tab.locator(".progress:visible")).to_contain_text("Working")
    assert browse("pages").texts(".hit a") == [f"{SITE}/", f"{SITE}/a"]
    tab.get_by_role("link", name="Stop").press("Enter")
    expect(tab.get_by_role("alert")).to_have_text("Stopped before the end.")
    expect(tab.locator(".progress:visible")).to_have_count(0)
    assert texts(tab, ".excerpt") == ["ab"]


def test_a_key_in_a_pages_url_stays_off_the_record_which_still_leads_to_the_page(shop, project):
    def answer(path):
        if path == "/":
            return links(*(f"/p/{n}?api_key=hunter2" for n in range(20)))
        return f'<p class="{css_class}">10</p>'

    project.spiders(
        SPIDER.format(attributes="", more="").replace("response.url", "response.url[:-16]")
    )
    css_class, shop.broken = "price", answer
    shop.crawl()
    css_class = "cost"
    said = shop.crawl(code=1, **REFRESH).err
    assert b"hunter" not in (project.folder / "output/runs.sqlite").read_bytes()
    command = shlex.split(re.search("To see why: scrapy (.*)", said)[1])
    assert '+<p class="cost">' in project.run(*command).out

    browse = Browse(project)
    run = Selector(text=browse("run", number=2).html)
    for place in (".lines", "#changes"):
        address = run.css(f"{place} a[href*='api_key']::attr(href)").get()
        view = browse.fetch(urljoin(browse.address, address))
        assert view.texts("h1")[0].endswith("?api_key=hunter2"), view.alert
