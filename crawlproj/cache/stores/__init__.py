"""The backends, and the URLs that choose them."""

import re
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from scrapy.utils.conf import closest_scrapy_cfg

from crawlproj.cache.stores.base import Store
from crawlproj.cache.stores.files import FileStore
from crawlproj.cache.stores.memory import MemoryStore
from crawlproj.cache.stores.sqlite import SqliteStore
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import redact_server

_SWITCH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def make_store(url: str) -> Store:
    """The store that `url` names, not yet open. A server's driver is imported only if needed."""
    scheme, separator, rest = url.partition("://")
    match scheme.lower() if separator else "":
        case "sqlite":
            return SqliteStore(_path(url, rest), _compresses(url))
        case "file":
            return FileStore(_path(url, rest), _compresses(url))
        case "memory":
            return MemoryStore()
        case "mongodb" | "mongodb+srv":
            from crawlproj.cache.stores.mongo import MongoStore

            return MongoStore(url)
        case "mysql" | "mariadb":
            from crawlproj.cache.stores.mysql import MysqlStore

            return MysqlStore(url)
    raise SetupError(
        f"Unknown scheme in the cache URL {redact_server(url)!r}. HTTPCACHE_URL takes "
        "sqlite:///FILE, file:///FOLDER, mongodb://HOST/DATABASE, mysql://HOST/DATABASE or memory://"
    )


def sqlite_path(url: str) -> Path | None:
    """The file of a SQLite cache. None for any other kind."""
    scheme, _, rest = url.partition("://")
    return _path(url, rest) if scheme.lower() == "sqlite" else None


def _path(url: str, rest: str) -> Path:
    """`scheme:///a/b` is `/a/b` in a browser and `a/b` in SQLAlchemy: see whether `/a` exists."""
    path = unquote(rest.partition("?")[0]).removeprefix("/")
    if not path:
        raise SetupError(f"The cache URL {url!r} has no path")
    path = re.sub(r"^/(?=[A-Za-z]:[/\\])", "", path)  # A Windows drive.
    top = path.partition("/")[0]
    if rest.startswith("/") and top.strip(".") and Path("/", top).is_dir():
        return Path("/", path)
    return (Path(closest_scrapy_cfg()).parent / Path(path).expanduser()).absolute()


def _compresses(url: str) -> bool:
    options = dict(parse_qsl(url.partition("?")[2], keep_blank_values=True))
    value = options.pop("compress", "true").lower()
    if options or value not in _SWITCH:
        raise SetupError(f"The cache URL {url!r} can take one option: ?compress=false")
    return _SWITCH[value]
