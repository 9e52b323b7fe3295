"""Causes faults in a seeded order, and then runs the differential test and the fuzzers.

The seed fixes what is done to whom. The moment that a fault strikes still varies with the machine.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.soak.faults import SCENARIOS
from tests.soak.hosts import crawl_many_hosts
from tests.soak.runner import cause_faults
from tests.support.project import ROOT


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1, help="default: %(default)s")
    add("--faults", type=int, default=200, help="default: %(default)s")
    add("--jobs", type=int, default=1, help="trials at once, each job with servers of its own")
    add("--minutes", type=float, default=90, help="fail if it takes longer (default: %(default)s)")
    add("--only", default="", metavar="TEXT", help="the scenarios with this in their name")
    add("--examples", type=int, default=2000, help="for each fuzzer (default: %(default)s)")
    add("--pairs", type=int, default=1000, help="of sites and spiders (default: %(default)s)")
    parser.add_argument("--no-hosts", action="store_true", help="skip the crawl of 5,000 hosts")
    options = parser.parse_args()
    scenarios = [s for s in SCENARIOS if options.only in f"{s[0].__name__} {s[1]}"]
    if not scenarios:
        parser.error(f"no scenario has {options.only!r} in its name")
    if options.jobs < 1:
        parser.error("--jobs must be 1 or more")
    began = time.monotonic()
    deadline = began + options.minutes * 60
    random.Random(options.seed).shuffle(scenarios)
    totals = cause_faults(scenarios, options, deadline)
    for name, number in sorted(totals.faults.items()):
        print(f"{number:4} {name}, {totals.seconds[name] / max(number, 1):.1f} s each")
    caused, took = totals.faults.total(), time.monotonic() - began
    print(
        f"{caused} faults with seed {options.seed} in {took:.0f} s: "
        f"{totals.failures} scenarios failed"
    )
    if totals.failures or caused < options.faults:
        sys.exit(1)
    if options.pairs and not pairs_agree(options.seed * options.pairs, options.pairs, options.jobs):
        sys.exit(1)
    with tempfile.TemporaryDirectory(prefix="crawlproj-hosts-") as folder:
        if not options.no_hosts and crawl_many_hosts(Path(folder)):
            sys.exit(1)
    if options.examples:
        fuzzers = [sys.executable, "-m", "pytest", "-q", "-n", "2", "-m", "hypothesis or fuzz"]
        environment = os.environ | {"FUZZ_EXAMPLES": str(options.examples)}
        sys.exit(
            subprocess.call(fuzzers, cwd=ROOT, env=environment, timeout=deadline - time.monotonic())
        )


def pairs_agree(first, number, jobs):
    command, end = [sys.executable, "-m", "tests.differential"], first + number

    def exit_code(start):  # In batches, as a process keeps some memory from each of its crawlers.
        return subprocess.call([*command, str(start), str(min(100, end - start))], cwd=ROOT)

    with ThreadPoolExecutor(jobs) as pool:
        return not any(pool.map(exit_code, range(first, end, 100)))


if __name__ == "__main__":
    main()
