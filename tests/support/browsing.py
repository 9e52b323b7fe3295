"""Starts `scrapy browse`, and looks at it with plain HTTP or with Chromium."""

import http.client
import importlib.util
import os
import shutil
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import pytest
from parsel import Selector

from tests.support.project import wait_until

_LOOPBACK_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# Chromium would spend half of a test's time on its own toolbar, and on processes for later.
_UNUSED = ("InitialWebUI", "WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup")
_UNUSED += ("SpareRendererForSitePerProcess", "BackForwardCache", "RenderDocument", "PaintHolding")
_LEAN = [
    f"--disable-features={','.join(_UNUSED)}",
    "--disable-gpu",
    "--disable-software-rasterizer",
]


class View(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    html: str

    def texts(self, css):
        found = Selector(text=self.html).css(css)
        return [" ".join(each.xpath("string()").get().split()) for each in found]

    @property
    def alert(self):
        return " ".join(self.texts("[role=alert]"))


class Browse:
    def __init__(self, project, *arguments, **settings):
        self.run = project.start("browse", "--no-open", *arguments, **settings)
        wait_until(lambda: self.run.out.endswith("/\n") or self.run.process.poll() is not None)
        assert self.run.process.poll() is None, self.run.err
        self.address = self.run.out.split()[-1]

    def url(self, screen="", /, **parameters):
        return f"{self.address}{screen}?{urlencode(parameters)}"

    @contextmanager
    def open(self, url, headers=None):
        parts = urlsplit(url)
        with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
            connection.request("GET", f"{parts.path}?{parts.query}", headers=headers or {})
            yield connection.getresponse()

    def fetch(self, url, headers=None):
        with self.open(url, headers) as response:
            view = View(response.status, response.headers, response.read().decode())
        assert "Traceback" not in self.run.err, self.run.err
        return view

    def __call__(self, screen="", /, **parameters):
        return self.fetch(self.url(screen, **parameters))


@contextmanager
def chromium():
    """The browser. Playwright runs an event loop in this thread meanwhile."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        give_up("There is no Chromium on PATH")
    if not importlib.util.find_spec("playwright"):
        give_up("Playwright is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_LOOPBACK_ONLY + _LEAN)
        yield browser
        browser.close()


def expect(locator):
    """Playwright's, imported late so that the tests can be collected without it."""
    from playwright.sync_api import expect

    return expect(locator)


def follow(tab, selector, key=None):
    """Click, or press a key, and wait for the whole of the next view."""
    with tab.expect_navigation():
        target = tab.locator(selector).first
        target.press(key) if key else target.click()


def texts(tab, selector):
    return [" ".join(text.split()) for text in tab.locator(selector).all_inner_texts()]
