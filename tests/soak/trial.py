"""One site, one project and the checks that hold whatever goes wrong."""

import hashlib
import uuid

from crawlproj.cache.entry import Entry
from crawlproj.cache.storage import Storage
from tests.support import stores
from tests.support.project import Project, wait_until
from tests.support.site import Reply, Site, codes, country, links

PAGES = 120
# Every page ends with a hash of its path and content, which the spider checks.
SPIDER = """
import hashlib, pathlib, urllib.parse
from crawlproj.spiders import countries

class Checked(countries.CountriesSpider):
    name = "checked"

    def parse(self, response):
        path = urllib.parse.urlsplit(response.url).path.encode()
        if hashlib.sha256(path + response.body[:-64]).hexdigest().encode() != response.body[-64:]:
            pathlib.Path("wrong-page").write_text(response.url)
        yield from super().parse(response)
"""


class Trial:
    def __init__(self, folder, chance, servers):
        self.chance, self.servers = chance, servers
        template = f"<!-- {chance.randbytes(1500).hex()} -->"
        texts = {f"/view/{n}": country(f"C{n}", population=n) for n in range(PAGES)}
        texts |= {f"/index/{n}": links(*list(texts)[n::6]) for n in range(6)}
        texts["/"] = links(*(f"/index/{n}" for n in range(6)))
        self.pages = {path: signed(path, template + text) for path, text in texts.items()}
        self.site = Site(routes={p: Reply(body, delay=0.04) for p, body in self.pages.items()})
        self.project = Project(folder)
        self.project.spiders(SPIDER)
        self.settings = self.project.settings
        self.settings["REDIS_LEASE_SECS"] = 1

    def new_url(self, backend):
        if backend in self.servers:
            return self.servers[backend].url(f"soak_{uuid.uuid4().hex}")
        return f"{backend}:///{self.project.folder}/cache-{backend}"

    def use_cache(self, backend):
        self.cache = self.settings["HTTPCACHE_URL"] = self.new_url(backend)

    def use_redis(self):
        self.settings["REDIS_URL"] = self.servers["redis"].url()
        assert self.project.run("queue", "reset", "checked").code == 0

    def start(self, *arguments, **settings):
        return self.project.start(
            "crawl", "checked", *arguments, start_url=self.site.url, **settings
        )

    def wait_a_while(self, run, most=PAGES // 3):
        """Until a random number of pages later, or the end of the run."""
        goal = len(self.site.log) + self.chance.randint(1, most)
        wait_until(lambda: len(self.site.log) >= goal or run.process.poll() is not None)

    def end(self, run, *, must_succeed):
        """A run may fail under a fault, but it may never pass with rows missing."""
        result = run.wait()
        assert result.code == 0 or not must_succeed, result.err
        assert "Traceback" not in result.err, result.err
        wrong = self.project.folder / "wrong-page"
        assert not wrong.exists(), f"A wrong page was served for {wrong.read_text()}"
        output = self.project.folder / "output/checked.csv"
        if result.code == 0 or output.exists():
            self.check_rows(self.project.rows("checked.csv"))
        return result

    def finish(self, *arguments):
        return self.end(self.start(*arguments), must_succeed=True)

    def check_rows(self, rows):
        assert sorted(row["iso"] for row in rows) == codes(PAGES)
        assert all(row["iso"] == f"C{row['population']}" for row in rows)

    def check_cache(self):
        async def read_all(store):
            refs = [info.ref async for info in store.scan()]
            return await Storage(store).read_many(refs) if refs else []

        for entry in stores.with_store(self.cache, read_all):
            assert isinstance(entry, Entry), f"The cache holds damage: {entry}"
            if entry.status == 200 and not entry.url.endswith("/soon"):
                assert entry.body == self.pages[entry.url.removeprefix(self.site.url)]

    def close(self):
        self.project.close()
        self.site.close()


def signed(path, text):
    return (text + hashlib.sha256((path + text).encode()).hexdigest()).encode()
