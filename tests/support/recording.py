"""Puts runs on record with no crawl, for what takes hundreds of them."""

import asyncio
import uuid
from contextlib import closing

from scrapy.settings import Settings

from crawlproj.run.outcome import Tally
from crawlproj.run.record.runs import begin_run
from crawlproj.run.record.stage import Stage, StagedPage
from crawlproj.run.record.verdict import ACCEPT, Ending, RunJudge
from crawlproj.run.summary import Summary
from crawlproj.run.tables.layout import Layout
from crawlproj.utils import runs_file


class _Crawler:
    def __init__(self, settings, attributes):
        self.settings, self.spider = settings, type("Spider", (), attributes)()


class Record:
    """`attributes` are the spider's. Each run has one page, which has changed if it was fetched."""

    def __init__(self, folder, settings=(), **attributes):
        self.settings = Settings({"OUTPUT_DIR": str(folder), **dict(settings)})
        self.path, self.attributes = runs_file.runs_path(self.settings), attributes
        self.code, self._digest = "first", uuid.uuid4().int >> 96

    def run(self, items, *, is_whole=True, accept=False, fetched=1):
        layout = Layout(_Crawler(self.settings, self.attributes))
        layout.volatile = frozenset(self.attributes.get("volatile_fields", ()))
        crawl = uuid.uuid4().hex
        self._digest += fetched
        page = StagedPage(b"page", "http://shop.invalid/", None, 200, self._digest)
        with closing(runs_file.connect(self.path, create=True)) as db:
            db.execute("PRAGMA synchronous = OFF")
            stage = Stage(db, None, layout)
            begin_run(db, "mine", {}, [], crawl)
            stage.add_page(page)
            for item in items:
                stage.add_row(layout.place(item), page)
                if stage.is_full:
                    stage.flush(Summary(""))
            figures = Summary("")
            figures.counts["fetched"] = fetched
            stage.flush(figures)
            ending = Ending("finished", is_whole, Tally(), layout, self.code, False, False)
            self.settings[ACCEPT] = accept
            return asyncio.run(RunJudge(self.settings).conclude(db, stage, crawl, ending)).run

    def reading(self):
        return runs_file.reading(self.settings)
