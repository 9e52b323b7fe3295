"""Stock spiders across a pause and on the shared queue."""

import json
import signal
import threading

import pytest

from tests.support.project import wait_until
from tests.support.site import Reply, links, redirect

MEMBER = """
JAR = __import__("uuid").UUID(int=7)

class Member(scrapy.Spider):
    name, item_key = "member", "text"

    async def start(self):
        body = {"user": "ann", "password": "secret"}
        meta = {"cookiejar": JAR}
        yield scrapy.FormRequest(self.start_url + "/signin", formdata=body, meta=meta)

    def parse(self, response):
        for n in range(30):
            yield response.follow(f"/doc{n}", self.doc, meta={"cookiejar": JAR})

    def doc(self, response):
        yield {"text": response.text}
"""
RULES = """
import datetime, decimal
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, Rule

class Row(scrapy.Item):
    text, extra = scrapy.Field(), scrapy.Field()

class Rules(CrawlSpider):
    name, rules, start_urls = "rules", [Rule(LinkExtractor(), "page")], ["{url}/"]

    def page(self, response):
        row = Row(text=response.meta["link_text"], extra={{decimal.Decimal("1.50")}})
        yield scrapy.Request(response.url + "/more", self.more, cb_kwargs={{"row": row}})

    def more(self, response, row):
        yield {{"row": repr(dict(row)) + type(row).__name__}}
"""


@pytest.fixture(params=["job", "redis"])
def resumable(request, project):
    if request.param == "job":
        project.settings["JOBDIR"] = "job"
    else:
        project.settings["REDIS_URL"] = request.getfixturevalue("redis").url()
    return project


@pytest.fixture
def club(project, site):
    """Each answer renews the session. `club.until` ends it after that many pages."""

    def answer(hit):
        if hit.method == "POST":
            return Reply("in", headers=[("Set-Cookie", "sid=in"), ("Set-Cookie", "old=1")])
        if "/doc" not in hit.path.partition("?")[0]:
            return "<input type=password>"
        if "sid=in" not in (hit.headers["Cookie"] or "") or len(site.paths()) > site.until:
            return redirect(site.door.format(hit.path))
        return Reply(hit.path, delay=0.05, headers={"Set-Cookie": "old=; Max-Age=0"})

    site.default, site.until, site.routes["/robots.txt"] = answer, 1000, ""
    site.door = "/signin"
    project.spiders(MEMBER)
    return site


def test_a_login_outlives_a_pause(resumable, club):
    resumable.crawl("member", club, CLOSESPIDER_ITEMCOUNT=3, CONCURRENT_REQUESTS=1)
    asked = len(club.log)
    resumable.crawl("member", club)
    assert len(resumable.rows("member.csv")) == 30
    assert {hit.headers["Cookie"] for hit in club.log[asked:]} == {"sid=in"}
    club.log.clear()
    resumable.crawl("member", club)  # Both parts stored their pages for the same user.
    assert club.paths() == ["/signin"]


def test_a_login_reaches_every_worker(project, club, redis):
    project.crawl("member", club, "--workers", 3, REDIS_URL=redis.url(), CONCURRENT_REQUESTS=1)
    assert (len(project.rows("member.csv")), len(club.hits("/signin"))) == (30, 1)
    assert redis.client.keys("*:state*") == []


@pytest.mark.parametrize(
    ("door", "until", "shared"),
    [
        ("/signin", 10, True),
        ("/signin", 28, False),
        ("/new?next={}", 10, False),
        ("/?p=1", 10, False),
    ],
)
def test_a_session_that_ends_is_a_failure_and_is_not_cached(
    project, club, redis, door, until, shared
):
    project.settings["REDIS_URL"] = redis.url() * shared
    club.door, club.until = door, until
    assert "redirects to the login page" in project.crawl("member", club, code=1).err
    club.until = 1000
    project.crawl("member", club)
    assert len(project.rows("member.csv")) == 30


def test_many_old_links_to_a_home_page_are_a_warning(project, site):
    site.routes = {"/": links(*(f"/old{n}" for n in range(6)))}
    site.default = redirect("/design-in-practice")
    site.routes |= {"/robots.txt": "", "/design-in-practice": "page"}
    assert "5 or more pages redirect here" in project.crawl("site", site).err


def test_a_crawl_spider_with_items_in_its_requests_resumes(resumable, site):
    site.default, site.routes["/"] = "page", links(*(f"/{n}" for n in range(20)))
    resumable.spiders(RULES.format(url=site.url))
    resumable.crawl("rules", CLOSESPIDER_PAGECOUNT=5, CONCURRENT_REQUESTS=1)
    assert resumable.crawl("rules").stats["response_received_count"] < 41
    row = "{'text': 'link', 'extra': {Decimal('1.50')}}Row"
    assert set(resumable.column("row", "rules.csv")) == {row} and len(site.paths()) == 41


@pytest.mark.parametrize("feed", ["rows.jsonl", "rows-%(batch_id)d.jsonl"])
def test_a_resumed_crawl_does_not_overwrite_its_feed(resumable, club, feed):
    resumable.settings["FEED_EXPORT_BATCH_ITEM_COUNT"] = 4 * ("%" in feed)
    resumable.crawl("member", club, "-O", feed, CLOSESPIDER_ITEMCOUNT=9, CONCURRENT_REQUESTS=1)
    assert "Use -o" in resumable.crawl("member", club, "-O", feed, code=1).err
    resumable.crawl("member", club, "-o", feed)
    assert sum(len(resumable.lines(path)) for path in resumable.folder.glob("rows*")) == 30


def test_a_redis_spider_fetches_what_is_pushed_while_it_waits(project, site, redis):
    site.default = "page"
    project.spiders("""
        from scrapy_redis.spiders import RedisSpider

        class Fed(RedisSpider):
            name = "fed"

            def spider_idle(self):
                self.server.incr("idle")
                if not self.server.get("enough"):
                    super().spider_idle()

            def parse(self, response):
                yield {"url": response.url}
    """)
    runs = [
        project.start("crawl", "fed", REDIS_URL=redis.url(), LOG_LEVEL="ERROR") for _ in range(2)
    ]
    for number in range(2):
        redis.client.delete("idle")
        wait_until(lambda: int(redis.client.get("idle") or 0) > 1)
        redis.client.rpush("fed:start_urls", json.dumps({"url": f"{site.url}/{number}"}))
        wait_until(lambda number=number: site.hits(f"/{number}"))
    redis.client.set("enough", 1)
    assert [run.wait().code for run in runs] == [0, 0]
    assert len(project.rows("fed.csv")) == 2


def test_a_second_phase_begins_only_when_the_first_is_done(project, site, redis):
    site.routes, site.default = {"/": links("/a", "/b")}, Reply("page", delay=0.3)
    project.spiders(f"""
        class Phases(scrapy.Spider):
            name, start_urls, later = "phases", ["{site.url}/"], ["{site.url}/last"]

            @classmethod
            def from_crawler(cls, crawler):
                self = super().from_crawler(crawler)
                crawler.signals.connect(self.idle, scrapy.signals.spider_idle)
                return self

            def idle(self):
                while self.later:
                    self.crawler.engine.crawl(scrapy.Request(self.later.pop()))

            def parse(self, response):
                yield {{"url": response.url}}
                yield from response.follow_all(css="a")
    """)
    project.crawl("phases", REDIS_URL=redis.url())
    assert (len(site.paths()), site.paths()[-1]) == (4, "/last")


def test_ctrl_c_gives_back_a_request_that_is_tried_alone(project, site, redis):
    site.routes = {"/": links("/a"), "/a": "page"}
    project.settings["REDIS_URL"] = redis.url()
    project.crawl("site", site, CLOSESPIDER_ITEMCOUNT=1, DOWNLOAD_DELAY=3600, ROBOTSTXT_OBEY=False)
    client, prefix = redis.client, "crawlproj:{site}:"
    [key] = client.keys(prefix + "requests") + client.keys(prefix + "waiting:*")
    [(request, _)] = client.zpopmin(key)
    client.delete(prefix + "hosts")
    client.zadd(prefix + "suspects", {request: 0})
    client.hset(prefix + "deaths", request.split()[0], 2)
    run = project.start("crawl", "site", start_url=site.url, ROBOTSTXT_OBEY=False)
    wait_until(lambda: client.zcard(prefix + "leases"))
    threading.Event().wait(0.5)
    run.signal(signal.SIGINT)
    assert "0 failures" in run.wait().err and client.zcard(prefix + "suspects") == 1
    client.delete("crawlproj:host:127.0.0.1")
    project.crawl("site", site)
    assert len(project.rows("site.csv")) == 2


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("scrapy.dupefilters.BaseDupeFilter", 4),
        ("local.spiders.Own", 2),
    ],
)
def test_dupefilter_class_holds_on_redis(project, site, redis, name, paths):
    site.default = "page"
    project.spiders(f"""
        from scrapy.dupefilters import BaseDupeFilter

        class Own(BaseDupeFilter):
            seen = []

            def request_seen(self, request):
                self.seen.append(request)
                return len(self.seen) > 1

        class A(scrapy.Spider):
            name, start_urls = "a", ["{site.url}/"]

            def parse(self, response):
                yield {{"a": 1}}
                if response.url.endswith("/"):
                    yield from response.follow_all(["/p?1", "/p?1", "/p?2"])
    """)
    project.crawl("a", REDIS_URL=redis.url(), DUPEFILTER_CLASS=name, HTTPCACHE_ENABLED=False)
    assert len(site.paths()) == paths
