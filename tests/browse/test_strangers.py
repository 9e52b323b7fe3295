"""A stored page runs nothing and reaches nothing, and only the user gets in."""

import random
import select
import socket
from urllib.parse import urlsplit

import pytest
from parsel import Selector

from crawlproj.browse.snapshot import snapshot
from tests.support import stores
from tests.support.browsing import Browse, follow, texts
from tests.support.project import wait_until
from tests.support.site import Reply

HOSTILE = """<!doctype html><html><head><title>calm</title>
<base href="OTHER/base/"><meta http-equiv="refresh" content="1; url=OTHER/refresh">
<link rel="preconnect" href="OTHER"><link rel="prefetch" href="OTHER/prefetch">
<link rel="stylesheet" href="OTHER/style"><script src="OTHER/script"></script>
<style>@import url(OTHER/import); body { background: url(OTHER/background) }</style>
<script>document.title = "ran"; fetch("OTHER/fetch")</script>
</head><body onload="document.title = 'ran'"><h1>Offer</h1>
<img src="OTHER/image" srcset="OTHER/srcset 1x" onerror="document.title = 'ran'">
<iframe src="OTHER/frame"></iframe><iframe srcdoc="<img src=OTHER/srcdoc>"></iframe>
<object data="OTHER/object"></object><video src="OTHER/video" poster="OTHER/poster"></video>
<svg><image href="OTHER/svg"/><style>&lt;link rel=preconnect href=OTHER&gt;</style></svg>
<noscript><img src="OTHER/noscript"></noscript>
<form action="OTHER/form" method="post"><input name="a"><button>Send</button></form>
<a id="out" href="OTHER/link" ping="OTHER/ping">out</a>
<a id="top" href="OTHER/top" target="_top">top</a>
<a id="code" href="javascript:document.title='ran'">code</a>
"""
MARKUP = "\"'></title></pre></textarea><img class=evil src=x onerror=alert(1)>\u202e"


def use(frame):
    for control in ("button", "#code", "#top", "#out"):
        frame.locator(control).click(no_wait_after=True)


def test_a_stored_page_runs_nothing_and_makes_no_connection(probe, site, tab):
    with socket.create_server(("127.0.0.1", 0), backlog=100) as listener:
        other = f"http://127.0.0.1:{listener.getsockname()[1]}"
        headers = {"Link": f"<{other}/hint>; rel=preload; as=image", "Set-Cookie": "id=s3cret"}
        site.routes["/"] = Reply(HOSTILE.replace("OTHER", other), headers=headers)
        probe({"url": "/", "meta": {"dont_redirect": True, "dont_merge_cookies": True}})
        browse = Browse(probe.project)
        tab.goto(browse.url("page", url=f"{site.url}/"))
        frame = tab.frames[1]
        frame.locator("button").hover()
        tab.wait_for_timeout(1500)  # Past the refresh.
        assert (frame.title(), frame.inner_text("h1")) == ("calm", "Offer")
        use(frame)
        assert tab.url.startswith(browse.address) and frame.title() == "calm"
        assert tab.goto(frame.url).status == 403
        tab.goto(browse.url("page", url=f"{site.url}/", tab="headers"))
        assert "Set-Cookie id=(hidden)" in texts(tab, "tr") and "s3cret" not in tab.content()
        assert not tab.context.cookies() and len(site.log) == 1
        assert not select.select([listener], [], [], 0)[0]
        # From its own site the page does connect, so the silence above means something.
        tab.goto(site.url, wait_until="commit")
        assert select.select([listener], [], [], 60)[0]


def test_the_frame_and_its_policy_hold_even_for_a_page_that_was_not_rewritten(
    foreign, cache, site, tab
):
    stores.put(cache, stores.entry("http://shop.test/"))
    browse, body = Browse(foreign), HOSTILE.replace("OTHER", site.url)
    tab.route("**/frame?*", lambda route: route.fulfill(response=route.fetch(), body=body))
    tab.goto(browse.url("page", url="http://shop.test/"))
    tab.wait_for_timeout(1500)
    assert (tab.frames[1].title(), tab.frames[1].inner_text("h1")) == ("calm", "Offer")
    tab.frames[1].locator("button").click()
    tab.frames[1].locator("#top").click()
    assert tab.url.startswith(browse.address) and site.log == []


def test_scraped_text_is_text_on_every_screen(project, site, tab):
    project.spiders(f"""
        class Echo(scrapy.Spider):
            name, item_key = "echo", "key"

            async def start(self):
                yield scrapy.Request(self.start_url + "/?" + {MARKUP!r})

            def parse(self, response):
                yield {{"key": {MARKUP!r}, {MARKUP!r}: len(response.text), "text": response.text}}
    """)
    for day in range(2):
        site.default = Reply(MARKUP * (day + 1), headers={"X-Note": MARKUP[:-1]})
        site.routes["/robots.txt"] = ""
        project.crawl("echo", site, note=MARKUP, HTTPCACHE_REFRESH=True)
    browse = Browse(project)

    def check():
        assert "<img class=" in tab.inner_text("main"), tab.url
        assert not tab.locator(".evil").count() and "\u202e" not in tab.inner_text("main")

    tab.goto(browse.address)
    for link in ("echo", "Run 2", "Requests", "Rows"):
        follow(tab, f"a:text-is('{link}')")
        check()
    follow(tab, ".key a")
    check()
    follow(tab, "a:text-is('Page')")
    for name in ("Source", "Headers"):
        follow(tab, f"a:text-is('{name}')")
        check()
    page = tab.url.partition("?")[2].replace("tab=headers", "")
    for view in (
        f"{browse.address}page?{page}&tab=compare&how=source",
        f"{browse.address}selector?{page}&query=img",
        browse.url("pages", text=MARKUP, source="on"),
        browse.url("changes", old=1, new=2),
        browse.url("rows", series=1, search=MARKUP),
        browse.url("row", series=1, key=f"no {MARKUP}"),
    ):
        tab.goto(view)
        check()


def test_only_the_printed_address_gets_in(foreign, cache):
    stores.put(cache, stores.entry("http://shop.test/"))
    browse, second = Browse(foreign), Browse(foreign)
    parts = urlsplit(browse.address)
    origin = f"http://{parts.netloc}"
    assert browse.fetch(browse.address, {"Host": "localhost:9"}).status == 200
    for host in ("shop.test", f"127.0.0.1.shop.test:{parts.port}", "shop.test@localhost"):
        assert browse.fetch(browse.address, {"Host": host}).status == 403
    for path in ("/", "/pages", "/style.css", "/%ff/", urlsplit(second.address).path):
        assert browse.fetch(origin + path).status == 403
    assert browse.fetch(browse.address + "../pool.py").status == 404
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", parts.port))
    second.run.signal(2)
    wait_until(lambda: second.run.process.poll() == 0)


@pytest.mark.fuzz
def test_no_soup_of_tags_leaves_anything_that_acts():
    tags = "svg math style noscript textarea title xmp script p a form table template plaintext"
    pieces = [f"<{slash}{tag}>" for tag in tags.split() for slash in ("", "/")]
    pieces += ["<!--", "-->", "<![CDATA[", "]]>", "&lt;", '"', "<", ">", '<p title="', "\0", "<a "]
    pieces += ["<meta x>", "<link x>", "<iframe>", " onclick=x ", "&lt;script&gt;", '<p style="']
    chance = random.Random(17)

    async def rewrite():
        soups = ("".join(chance.choices(pieces, k=12)).encode() for _ in range(3000))
        return [await snapshot(None, stores.entry("http://shop.test/", soup)) for soup in soups]

    for html in stores.run_apart(rewrite()):
        assert not any(f"<{tag}" in html for tag in ("script", "meta", "link", "iframe", "!--"))
        assert not Selector(text=html, type="html").css("[onclick]")
