"""Imports point one way, as docs/architecture.md lays out."""

import ast
import re
import subprocess
import sys
from functools import cache

import pytest

from tests.support.project import ROOT


@cache
def imports():
    """Pairs of a file, by its parts below the package, and a module that it imports."""
    pairs = []
    for path in (ROOT / "crawlproj").rglob("*.py"):
        file = path.relative_to(ROOT / "crawlproj").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom | ast.Import):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                pairs += [(file, prefix + alias.name) for alias in node.names]
    return pairs


def test_a_package_imports_only_from_the_rows_below_it():
    layout = (ROOT / "docs/architecture.md").read_text().partition("The add-on, ")[0]
    rows = [re.findall(r"`(\w+)`", row) for row in re.findall(r"^\| (`.*?) \|", layout, re.M)]
    depth = {name: number for number, row in enumerate(rows) for name in row}
    for (package, *_), module in imports():
        target = module.split(".")[1] if module.startswith("crawlproj.") else package
        if target not in (package, "__version__"):
            assert depth[package] < depth[target], f"{package} imports {module}"
            assert package != "cache" or target == "utils", f"cache imports {module}"


def test_only_one_module_of_the_crawler_knows_the_practice_site():
    users = {file for file, module in imports() if module.startswith("crawlproj.practice")}
    assert {file for file in users if file[0] != "practice"} == {
        ("spiders", "practice"),
        ("commands", "practice"),
    }


def test_nothing_imports_a_way_to_unpickle():
    assert not {module.split(".")[0] for _, module in imports()} & {"pickle", "marshal", "shelve"}


def test_the_entry_points_that_every_scrapy_call_loads_are_light():
    modules = re.findall(r"(crawlproj\.commands\.\w+):", (ROOT / "pyproject.toml").read_text())
    code = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert all(
        name.startswith("crawlproj.commands") for name in loaded if name.startswith("crawlproj.")
    )


def sources():
    for path in (ROOT / "crawlproj").rglob("*.py"):
        yield path.relative_to(ROOT / "crawlproj").as_posix(), path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("pattern", "places"),
    [
        (r"import argparse|\bprint\(", ("cli/", "commands/", "utils/terminal.py")),
        (
            r"engine\.(downloader|scraper)|current_task|\"_(encoding|scheme_proxy|IS_TOOL)\"",
            ("utils/scrapy_internals.py", "utils/cancelling.py"),
        ),
        (r"outcome(_of\(\w+\))?\.[\w.]+(\[.*\])? [+|]?= ", ("run/outcome.py",)),
    ],
    ids=["arguments and printing", "Scrapy's internals", "changes to the outcome"],
)
def test_some_work_is_done_in_one_place(pattern, places):
    assert [
        n for n, text in sources() if re.search(pattern, text) and not n.startswith(places)
    ] == []
