"""Crawls 5,000 hosts, some dead, silent or banning, with only 1,024 open files."""

import random
import sys
import tempfile
import time
from pathlib import Path

from tests.support import conditions, services
from tests.support.hosts import many_hosts
from tests.support.project import Project

_LIMITED = {"popen": {}, "prepare": conditions.open_files(1024)}


def crawl_many_hosts(folder):
    """Return how many of the two crawls went wrong."""
    wrong = 0
    (folder / "redis").mkdir()
    kinds = {"healthy": 4700, "dead": 100, "silent": 100, "banning": 50, "pausing": 50}
    with many_hosts(**kinds) as urls, services.Redis(folder / "redis") as redis:
        every = [url for some in urls.values() for url in some]
        random.Random(1).shuffle(every)
        for name, arguments in (("alone", []), ("2 workers", ["--workers", 2])):
            project, began = Project(folder / name), time.monotonic()
            project.write("urls.txt", "\n".join(every))
            project.settings = {"REDIS_URL": redis.url() * bool(arguments), "BACKOFF_MAX_SECS": 60}
            run = project.start("crawl", "site", *arguments, urls="urls.txt", **_LIMITED)
            said = run.wait(1200).err
            found = {
                row["url"] for row in project.rows("site.partial.csv") if row["status"] == "200"
            }
            wrong += found != set(urls["healthy"]) or " 250 failures" not in said
            print(f"5,000 hosts, {name}: {len(found):,} rows in {time.monotonic() - began:.0f} s")
            print(" ", next(line for line in said.splitlines() if line.startswith("site: ")))
    return wrong


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="crawlproj-hosts-") as scratch:
        sys.exit(crawl_many_hosts(Path(scratch)))
