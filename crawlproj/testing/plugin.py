"""The pytest plug-in, which makes a test of each fixture. It does not import Scrapy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from crawlproj.testing import comparing, fixture
from crawlproj.testing.runner import Runner
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import count, printable

_RUNNER = pytest.StashKey[Runner]()
_SHOWN = 30


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("crawlproj").addoption(
        "--update-rows", action="store_true", help="accept what the spiders' fixtures give now"
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if fixture.is_fixture(file_path):
        return FixtureFile.from_parent(parent, path=file_path)
    return None


def pytest_unconfigure(config: pytest.Config) -> None:
    if runner := config.stash.get(_RUNNER, None):
        runner.close()


class FixtureFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        folder = self.path.parent
        yield FixtureItem.from_parent(self, name=f"{folder.parent.name}-{folder.name}")


class FixtureItem(pytest.Item):
    def runtest(self) -> None:
        folder, runner = self.path.parent, self.config.stash.setdefault(_RUNNER, Runner())
        try:
            played = runner.play(folder, self.config.rootpath)
            problems = played["errors"] or self._compare(folder, played)
        except SetupError as error:
            problems = [str(error)]
        self.add_report_section("call", "log", printable(runner.log, keep="\n"))
        if problems:
            pytest.fail(printable("\n".join(problems[:_SHOWN]), keep="\n"), pytrace=False)

    def _compare(self, folder: Path, played: dict[str, Any]) -> list[str]:
        files = folder / fixture.ROWS_FILE, folder / fixture.LINKS_FILE
        if self.config.getoption("update_rows"):
            if not played["rows"]:
                return ["The spider gives no row at all, so rows.json stays as it is."]
            fixture.write_json(files[0], played["rows"])
            fixture.write_json(files[1], played["links"])
            return []
        rows, links = map(fixture.read_json, files)
        try:
            found = list(comparing.differences(rows, played["rows"], links, played["links"]))
        except (KeyError, TypeError, AttributeError) as error:
            raise SetupError(f"{files[0]} or {files[1].name} is malformed: {error!r}") from None
        return found and [*found[: _SHOWN - 1], _advice(len(found))]

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _advice(number: int) -> str:
    return f"{count(number, 'difference')}. If the new rows are right: pytest --update-rows"
