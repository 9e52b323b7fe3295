"""A fixture's files, which docs/formats.md describes. This module does not import Scrapy."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from crawlproj.utils.errors import SetupError

MAIN_FILE, ROWS_FILE, LINKS_FILE = "fixture.json", "rows.json", "links.json"
WITH = " <- "  # In links.json, between a request and something that it must carry.
MARK, _VERSION = "crawlproj_fixture", 1


@dataclass(kw_only=True)
class FixturePage:
    """A request, and its response or its error."""

    number: int
    parent: int  # The page whose callback or redirect made the request, or 0.
    request: str  # As `RequestNames` writes it.
    is_queued: bool = True  # False for a file of a pipeline, or a download inside a callback.
    time: float = 0
    url: str = ""
    status: int = 0
    headers: list[str] = field(default_factory=list)  # Lines such as `Name: value`.
    kind: str = "binary"
    encoding: str | None = None
    file: str = ""  # That of the body.
    error: str = ""

    def __post_init__(self) -> None:
        texts = self.request, self.url, self.kind, self.file, self.error, *self.headers
        if type(self.headers) is not list or not all(type(text) is str for text in texts):
            raise TypeError(f"page {self.number} has a value that must be text")

    def header_pairs(self) -> list[tuple[str, str]]:
        return [(name, value) for name, _, value in (h.partition(": ") for h in self.headers)]


@dataclass(kw_only=True)
class Fixture:
    spider: str
    module: str
    settings_module: str
    arguments: dict[str, str]
    settings: dict[str, Any]  # Those that `-s` gave.
    time: str
    zone: str  # The machine's offset from UTC at that time, as the variable TZ writes it.
    started: float
    ended: float
    output_pipelines: list[str]  # Those that changed no item in the spider's runs.
    pages: list[FixturePage]

    def write(self, folder: Path) -> None:
        write_json(folder / MAIN_FILE, {MARK: _VERSION} | asdict(self))
        (folder / ".gitattributes").write_text("pages/** -text\n")  # Git must keep their bytes.

    @classmethod
    def read(cls, folder: Path) -> "Fixture":
        said = read_json(path := folder / MAIN_FILE)
        try:
            if said.pop(MARK) > _VERSION:
                raise SetupError(f"{path} was written by a newer release of crawlproj")
            return cls(**said | {"pages": [FixturePage(**page) for page in said["pages"]]})
        except (KeyError, TypeError, AttributeError) as error:
            raise SetupError(f"{path} is no fixture that can be read: {error}") from None


def is_fixture(path: Path) -> bool:
    return path.name == MAIN_FILE and f'"{MARK}"'.encode() in path.read_bytes()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise SetupError(f"Can't read {path}: {error.strerror}") from None
    except ValueError as error:
        raise SetupError(f"{path} is not JSON: {error}") from None


def write_json(path: Path, value: object) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=2) + "\n"
    path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
