"""Replays fixtures for the process that started it, each in a copy of itself with Scrapy loaded.

It reads a line of JSON for each, and answers with a line when the files are written.
"""

import json
import os
import sys
import traceback
from pathlib import Path

from scrapy.settings import default_settings
from scrapy.utils.misc import load_object

from crawlproj.testing.player import play
from crawlproj.utils.errors import SetupError

_SLOW_TO_LOAD = ("DOWNLOADER_MIDDLEWARES_BASE", "SPIDER_MIDDLEWARES_BASE")


def _serve(folder: str, root: str, result: str, log: str) -> None:
    with Path(log).open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        played = play(Path(folder), Path(root))
    except SetupError as error:
        played = {"failure": str(error)}
    except BaseException:
        played = {"failure": traceback.format_exc()}
    Path(result).write_text(json.dumps(played))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def main() -> None:
    for name in _SLOW_TO_LOAD:
        for path in getattr(default_settings, name):
            load_object(path)
    for line in sys.stdin:
        if not hasattr(os, "fork") or not (child := os.fork()):  # Windows needs a server for each.
            _serve(*json.loads(line))
        os.waitpid(child, 0)
        os.write(1, b"\n")


if __name__ == "__main__":
    main()
