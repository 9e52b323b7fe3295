"""Runs each seed's spider on its site in every way, and prints the seeds whose items differ."""

import argparse
import json
import logging
import os
import sys
import tempfile
from collections import Counter
from contextlib import closing

os.environ["TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS"] = ""  # Or cookies would make it use the network.

from scrapy.utils.defer import deferred_from_coro
from scrapy.utils.reactor import install_reactor

from tests.differential.pair import Pair


async def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    options, failures, totals = parser.parse_args(), 0, Counter()
    logging.basicConfig(level=logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="crawlproj-differential-") as folder:
        for seed in range(options.first, options.first + options.count):
            with closing(Pair(seed, folder, totals)) as pair:
                async for difference in pair.differences():
                    failures += 1
                    print(f"seed {seed}, {difference}", flush=True)
    print(json.dumps({"pairs": options.count, "differences": failures, "totals": totals}))
    return failures


if __name__ == "__main__":
    install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")
    from twisted.internet import reactor

    results = []

    def start():
        deferred_from_coro(main()).addBoth(results.append).addBoth(lambda _: reactor.stop())

    reactor.callLater(0, start)
    reactor.run()
    sys.exit(0 if results == [0] else str(results[0]))
