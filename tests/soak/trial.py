"""One site, one project and the checks that hold whatever goes wrong."""

import json
import signal
import time
import uuid
from contextlib import ExitStack

from tests.soak.countries import Countries
from tests.soak.history import History
from tests.soak.record import Record
from tests.soak.tripwire import Tripwire
from tests.support.project import Project, wait_until

BACKENDS = ("sqlite", "file", "mongodb", "mysql")
# For a fault that needn't be aimed at a crawl from outside.
SMALL = {"countries": 18, "delay": 0}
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


class Trial(ExitStack):
    def __init__(self, folder, chance, servers):
        super().__init__()
        self.chance, self.servers = chance, servers
        self.project, self.output = Project(folder), folder / "output"
        self.project.spiders(SPIDER)
        with (folder / "local/settings.py").open("a") as file:
            file.write("from tests.soak import tripwire\ntripwire.arm()\n")
        self.settings = self.project.settings
        self.settings["REDIS_LEASE_SECS"] = 1
        self._day_began, self._csv = None, None

    def __exit__(self, *error):
        self.project.close()  # First, since a crawl that is left would keep a disk busy.
        return super().__exit__(*error)

    def begin(self, backend, countries=120, delay=0.04, past_days=3, past_pages=12):
        """Some pages start with a past, so that any crawl adds versions and could lose some."""
        self.open_site(countries, delay, past_days)
        self.use_cache(backend)
        self.history.write_past(self.chance.sample(sorted(self.site.today.replies), past_pages))

    def open_site(self, *arguments, **options):
        self.site = Countries(self.chance, *arguments, **options)
        self.callback(self.site.server.close)
        self.record = Record(self.output, self.site)

    def new_url(self, backend):
        name = f"soak_{uuid.uuid4().hex}"
        if backend in self.servers.KINDS:
            return self.servers[backend].url(name)
        (self.project.folder / "caches").mkdir(exist_ok=True)
        return f"{backend}:///{self.project.folder}/caches/{name}"

    def use_cache(self, backend):
        self.cache = self.settings["HTTPCACHE_URL"] = self.new_url(backend)
        self.history = History(self.cache, self.site, self.chance)

    def use_redis(self):
        self.settings["REDIS_URL"] = self.servers["redis"].url()
        assert self.project.run("queue", "reset", "checked").code == 0

    def next_day(self):
        """The site changes, and what was stored before then expires."""
        self.site.next_day()
        self._day_began = self.site.today.since

    def start(self, *arguments, **settings):
        if self._day_began:
            settings["HTTPCACHE_EXPIRATION_SECS"] = f"{time.time() - self._day_began + 0.001:.3f}"
        return self.project.start(
            "crawl", "checked", *arguments, start_url=self.site.start_url, **settings
        )

    def wait_a_while(self, run, most=40):
        """Until a random number of pages later, or the end of the run."""
        log = self.site.server.log
        goal = len(log) + self.chance.randint(1, most)
        wait_until(lambda: len(log) >= goal or run.process.poll() is not None)

    def tripwire(self, *functions):
        return Tripwire(self.project, self.chance, *functions)

    def kill(self, run):
        """Return whether that is what ended it."""
        run.signal(signal.SIGKILL)
        return run.wait().code == -signal.SIGKILL

    def end(self, run, *, must_succeed):
        """A run may fail under a fault, but it may never pass with rows missing."""
        result = run.wait()
        assert result.code == 0 or not must_succeed, result.err
        assert "Traceback" not in result.err, result.err
        wrong = self.project.folder / "wrong-page"
        assert not wrong.exists(), f"A wrong page was served for {wrong.read_text()}"
        csv = self.project.rows("checked.csv") if (self.output / "checked.csv").exists() else None
        if result.code == 0 or csv != self._csv:
            self.check_rows(csv or [])
        self._csv = csv
        self.history.check()
        self.record.check()
        if result.code == 0:
            last = max(self.record.runs, key=lambda run: run.ended or 0)
            assert last.result == "good" or last.cause.startswith("overtaken"), last
            assert last.ended > self.site.today.since, last
        return result

    def finish(self, *arguments):
        """A crawl that nothing disturbs."""
        result = self.end(self.start(*arguments), must_succeed=True)
        self.history.check_up_to_date()
        return result

    def check_rows(self, rows):
        found = sorted((row["iso"], row["country"], int(row["population"])) for row in rows)
        shown = self.site.today.rows.items()
        assert found == sorted((iso, row["country"], row["population"]) for iso, row in shown)

    def check_reports(self):
        """What a user would ask, once all is well again."""
        verify = self.project.start("cache", "verify")
        changes = self.project.run("changes", "checked", "--json", "--since", "2000-01-01")
        assert verify.wait().code == 0, verify.out + verify.err
        assert changes.code == 0, changes.err
        said = [
            (c["run"], c["key"], c["change"]) for c in map(json.loads, changes.out.splitlines())
        ]
        assert said == self.record.true_changes

    def forget_output(self):
        for path in self.output.glob("*"):
            path.unlink()
        self.record, self._csv = Record(self.output, self.site), None
