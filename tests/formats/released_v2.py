"""The site and the spider from which the release of format version 2 made `v2-crawl/`."""

import secrets
from pathlib import Path
from urllib.parse import parse_qsl

from tests.formats.released import ORIGIN
from tests.support.site import Reply

SAMPLES = Path(__file__).parent / "v2-crawl"
RUNS = [{"user": "ann", "day": 1}, {"user": "bob", "day": 2}, {"user": "ann", "day": 3}]
SPIDER = """
import time

class Club(scrapy.Spider):
    name, handle_httpstatus_list = "club", [403]

    async def start(self):
        yield scrapy.Request("http://a.test/form", self.form)

    def form(self, response):
        body = f"name={self.user}&password=x&k={response.css('input::attr(value)').get()}"
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        yield response.follow("/login", self.inside, method="POST", body=body, headers=kind)

    def inside(self, response):
        yield response.follow("/report")
        yield response.follow("/locked")
        yield response.follow("/traced", headers={"X-Sent-At": time.time_ns()})
        yield response.follow("/next", self.batch, dont_filter=True)

    def batch(self, response):
        if response.text != "end":
            yield from self.parse(response)
            yield response.follow("/next", self.batch, dont_filter=True)

    def parse(self, response):
        yield {"url": response.url, "status": response.status, "text": response.text}

class Dated(scrapy.Spider):
    name = "dated"

    async def start(self):
        yield scrapy.Request(f"{self.site}/list/{time.time_ns()}")

    def parse(self, response):
        yield {"text": response.text}
"""


def serve(site, project, day):
    """Make `site` the proxy through which `project` reaches ORIGIN. Day 3 locks a page."""
    project.environment["http_proxy"] = site.url

    def login(hit):
        name = dict(parse_qsl(hit.body.decode()))["name"]
        return Reply("in", headers={"Set-Cookie": f"who={name}"})

    routes = {
        "/robots.txt": "",
        "/form": lambda hit: f'<input name=k value="{secrets.token_hex(4)}">',
        "/login": login,
        "/locked": Reply("no", 403) if day == 3 else "open",
        "/next": [f"a{day}", "b", "b", f"c{day}", "end"],
    }
    site.routes = {ORIGIN + path: reply for path, reply in routes.items()}
    site.default = lambda hit: f"day {day} for {hit.headers['Cookie']}"
