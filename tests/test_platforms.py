"""What differs on Windows or in an older Scrapy, as far as any machine can show it."""

import subprocess
import sys
from pathlib import Path

import pytest

from crawlproj.utils.files import write_file
from crawlproj.utils.terminal import say
from tests.support.project import ROOT

FAILING = """
class Failing(scrapy.Spider):
    name = "failing"

    async def start(self):
        yield scrapy.Request(self.start_url)
        if self.settings["TROUBLE"] == "error":
            raise KeyError("no more")
        if self.settings["TROUBLE"] == "stop":
            raise scrapy.exceptions.CloseSpider("gave up")

    def parse(self, response):
        import os
        yield {"is_piped": not os.path.samestat(os.fstat(0), os.stat(os.devnull))}
"""


@pytest.mark.parametrize("command", ["crawl", "reparse"])
def test_a_refusal_and_a_start_that_fails_fail_the_run(project, site, command):
    site.default = "page"
    project.spiders(FAILING)
    project.crawl("failing", site)
    (project.folder / "file").touch()
    site.log.clear()
    for cause, settings in (
        ("KeyError: 'no more'", {"TROUBLE": "error"}),
        ("gave up", {"TROUBLE": "stop"}),
        ("OUTPUT_DIR", {"OUTPUT_DIR": "file/below", "HTTPCACHE_REFRESH": True}),
    ):
        result = project.run(command, "failing", start_url=site.url, **settings)
        assert result.code == 1 and cause in result.err, result.err
        assert "Output: " not in result.err
    assert site.log == []


def test_a_worker_waits_on_no_standard_input(foreign, site):
    site.default = "page"
    foreign.spiders(FAILING)
    foreign.environment["CRAWLPROJ_WORKER"] = "group True True"
    settings = foreign.folder / "local/settings.py"
    settings.write_text(settings.read_text() + 'COMMANDS_MODULE = "crawlproj.commands"\n')
    arguments = "crawl", "failing", "-O", "items.jsonl"
    run = foreign.start(*arguments, start_url=site.url, popen={"stdin": subprocess.PIPE})
    with run.process.stdin:
        assert run.wait().code == 0
    assert foreign.lines("items.jsonl") == [{"is_piped": False}]


def test_a_file_is_replaced_once_its_reader_has_let_go(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def as_on_windows(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    write_file(tmp_path / "page", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_a_message_on_a_terminal_has_no_escape_code(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    say("Hello")
    assert capsys.readouterr().err.lstrip("\r ") == "Hello\n"


def test_the_version():
    command = [sys.executable, "-m", "crawlproj", "--version"]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == "crawlproj 1.0.0\n"
