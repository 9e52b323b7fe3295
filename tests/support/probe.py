"""A spider that makes the requests of a plan, one after another, and records each answer."""

import json

OFFLINE = {"HTTPCACHE_IGNORE_MISSING": True}
SOURCE = """
import asyncio, json, pathlib
from crawlproj.cache import evict
from crawlproj.cache.convert import header_pairs

class Probe(scrapy.Spider):
    name = "probe"

    async def start(self):
        for step in json.loads(pathlib.Path("plan.json").read_text()):
            self.answers = asyncio.Semaphore(0)
            for options in step:
                options.setdefault("dont_filter", True)
                meta = options.setdefault("meta", {})
                meta.setdefault("handle_httpstatus_list", [*range(400, 600)])
                yield scrapy.Request(callback=self.parse, errback=self.failed, **options)
            for _ in step:
                await self.answers.acquire()

    def parse(self, response):
        if response.meta.get("evict"):
            evict(self.crawler, response)
        yield from self.done(
            url=response.url,
            status=response.status,
            body=response.body.decode("latin-1"),
            flags=response.flags,
            ip=str(response.ip_address),
            kind=type(response).__name__,
            headers=header_pairs(response.headers),
        )

    def failed(self, failure):
        yield from self.done(error=repr(failure.value))

    def done(self, **answer):
        yield answer
        self.answers.release()
"""


class Probe:
    def __init__(self, project, site):
        self.project, self.site = project, site
        project.spiders(SOURCE)

    def __call__(self, *steps, **settings):
        """A step is a path, a dict of Request arguments, or a list of those to send at once."""
        plan = [[self._options(r) for r in (s if isinstance(s, list) else [s])] for s in steps]
        self.project.write("plan.json", json.dumps(plan))
        self.result = self.project.run("crawl", "probe", "-O", "answers.jsonl", **settings)
        self.stats = self.result.stats
        assert "Traceback" not in self.result.err, self.result.err
        return self.project.lines("answers.jsonl")

    def declare_read_only(self):
        """So that one crawl can store a page and then use it."""
        self.project.settings["HTTPCACHE_READ_ONLY_PATTERNS"] = "."

    def bodies(self, *steps, **settings):
        return [answer.get("body", answer.get("error")) for answer in self(*steps, **settings)]

    def _options(self, request):
        options = {"url": request} if isinstance(request, str) else dict(request)
        return options | {"url": self.site.url + options["url"]}


def expired(path, **options):
    """A request for which any stored copy is too old."""
    return {"url": path, "meta": {"cache_expiration_secs": 1e-6}, **options}


def default_cache(probe):
    return f"sqlite:///{probe.project.cache_file}"
