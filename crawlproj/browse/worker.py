"""One process of the pool. It reads requests and writes pieces, each as a line of JSON."""

import asyncio
import json
import os
import signal
import sys
import warnings
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server ends it.
    # Whatever the project's modules print must not get between the pieces.
    pieces = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    from scrapy.utils.project import get_project_settings

    from crawlproj.browse.pool import Piece
    from crawlproj.browse.views import make_view
    from crawlproj.browse.visit import Project

    def send(piece: Piece) -> None:
        try:
            pieces.write(json.dumps(piece) + "\n")
            pieces.flush()
        except BrokenPipeError:  # The server was killed.
            os._exit(0)

    set_up, settings = json.loads(sys.stdin.readline()), get_project_settings()
    settings.setdict(set_up["overrides"], "cmdline")
    settings.set("SPIDER_LOADER_WARN_ONLY", True, "cmdline")  # The front page names the module.
    warnings.filterwarnings("ignore", "(?s).*Could not load spiders")
    project = Project(settings, set_up["spider"], Path(set_up["folder"]))
    for line in sys.stdin:
        screen, query = json.loads(line)
        asyncio.run(make_view(project, screen, query, send))


if __name__ == "__main__":
    main()
