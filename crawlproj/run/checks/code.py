"""Sums up a spider's code, so that a run knows whether it was edited since the last."""

import ast
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import ModuleType

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OUR_PARSERS = ("crawlproj.parsing.", "crawlproj.items")


def checksum_of(classes: Iterable[type]) -> str:
    """Of their modules, and of the project's that those import. Comments and layout don't count."""
    first = {cls.__module__ for cls in classes if not cls.__module__.startswith("scrapy.")}
    packages = {name.partition(".")[0] for name in first} - {"crawlproj"}
    trees, waiting = {}, list(first)
    while waiting:
        if (name := waiting.pop()) in trees or not (module := sys.modules.get(name)):
            continue
        with suppress(OSError, TypeError, SyntaxError, ImportError):  # It has no source.
            tree = ast.parse(inspect.getsource(module))
            trees[name] = ast.dump(tree)
            waiting += [each for each in _imports(tree, module) if _is_projects(each, packages)]
    return hashlib.sha256(ascii(sorted(trees.items())).encode()).hexdigest()[:16]


def _imports(tree: ast.AST, module: ModuleType) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            yield (source := importlib.util.resolve_name(relative, module.__package__))
            yield from (f"{source}.{alias.name}" for alias in node.names)


def _is_projects(name: str, packages: set[str]) -> bool:
    if (package := name.partition(".")[0]) == "crawlproj":
        return name.startswith(_OUR_PARSERS)
    file = getattr(sys.modules.get(name), "__file__", None)
    return package in packages or bool(file and not file.startswith(_LIBRARIES))
