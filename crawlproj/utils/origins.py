"""Tells our code and Scrapy's from the user's, which may lie inside this package too."""

import sys
import sysconfig

# Users keep their spiders, middlewares and pipelines beside ours, but not in these.
_INNER = tuple(f"crawlproj.{n}." for n in ("cache", "frontier", "politeness", "reparse", "run"))
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def is_our_code(part: object) -> bool:
    """For a class, an instance or a function. Elsewhere in the package, our classes say so."""
    module = getattr(part, "__module__", None) or ""
    if not module.startswith("crawlproj."):
        return False
    name = getattr(part, "__qualname__", type(part).__qualname__).partition(".")[0]
    owner = getattr(sys.modules.get(module), name, None)
    return module.startswith(_INNER) or "is_built_in" in getattr(owner, "__dict__", ())


def is_stock(part: object) -> bool:
    return is_our_code(part) or (getattr(part, "__module__", None) or "").startswith("scrapy.")


def is_in_project(module: str, spider: object) -> bool:
    """An installed library is no part of it, unless the spider is in that package."""
    is_library = str(getattr(sys.modules.get(module), "__file__", "")).startswith(_LIBRARIES)
    return not is_library or module.partition(".")[0] == type(spider).__module__.partition(".")[0]
