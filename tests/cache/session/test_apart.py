"""What a spider has chosen keeps its pages apart, also off the way down from that choice."""

from tests.support.reparsing import items
from tests.support.site import Reply, links, redirect

SPIDER = """
class Mine(scrapy.Spider):
    name = "mine"

    def get(self, path, callback=None, **options):
        return scrapy.Request(self.start_url + path, callback or self.item, **options)

    def item(self, response):
        yield {"text": response.text}
"""


def texts(project, site, replay_code=0, **arguments):
    site.log.clear()
    crawled = items(project, "crawl", "mine", start_url=site.url, **arguments)
    replayed = items(project, "reparse", "mine", code=replay_code, start_url=site.url, **arguments)
    assert replayed == crawled
    return [row["text"] for row in crawled]


def cookies_of(hit):
    return f"{hit.path} {hit.headers['Cookie']}"


def test_cookies_that_another_request_gave_to_the_jar(foreign, site):
    site.default = cookies_of
    foreign.spiders(f"""{SPIDER}
    async def start(self):
        yield self.get("/a", cookies={{"cur": self.currency}})
        yield self.get("/b")
    """)
    for currency in ("EUR", "USD", "EUR"):
        assert texts(foreign, site, currency=currency) == [f"/{p} cur={currency}" for p in "ab"]
    assert site.paths() == []


def test_a_preference_holds_for_the_request_of_an_errback(foreign, site):
    site.default, site.routes["/bad"] = cookies_of, Reply("x" * 100, cut=True)
    for language in ("de", "fr"):
        site.routes[f"/{language}"] = Reply(headers={"Set-Cookie": f"lang={language}"})
    foreign.spiders(f"""{SPIDER}
    async def start(self):
        yield self.get("/" + self.language, self.chosen)

    def chosen(self, response):
        yield self.get("/bad", errback=lambda _: [self.get("/other")], meta={{"dont_retry": True}})
    """)
    for language in ("de", "fr", "de"):
        assert texts(foreign, site, replay_code=1, language=language) == [f"/other lang={language}"]
    assert site.paths() == ["/de", "/bad"]  # A download needs a live cookie.


def test_a_refused_link_is_not_built_again_as_another_products(foreign, site):
    site.routes["/"] = [links("/i?id=100001", "/i?id=100002"), links("/i?id=100001")]
    site.routes |= {"/i?id=100001": "one", "/i?id=100002": ["two", Reply("no", 403)]}
    foreign.spiders(f"""{SPIDER}
    async def start(self):
        yield self.get("/", self.parse)

    def parse(self, response):
        yield from response.follow_all(css="a", callback=self.item, meta={{"cache_refresh": True}})
    """)
    assert [texts(foreign, site), texts(foreign, site)] == [["one", "two"], ["one"]]


def test_an_unfiltered_request_may_be_led_back_twice(foreign, site):
    site.routes["/"] = [redirect("/sso"), redirect("/consent"), "page"]
    site.routes["/sso"] = redirect("/", Set_Cookie="a=1")
    site.routes["/consent"] = redirect("/", Set_Cookie="b=1")
    foreign.spiders(f"""{SPIDER}
    async def start(self):
        yield self.get("/", dont_filter=True)
    """)
    assert texts(foreign, site) == texts(foreign, site) == ["page"]
