"""Runs trials, in one process or several, until they have caused enough faults."""

import multiprocessing
import random
import shutil
import signal
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from tests.soak.trial import Trial
from tests.support.services import S3, Mongo, Mysql, Redis

_CONTEXT = multiprocessing.get_context("fork")
# The jobs inherit these.
_TRIALS, _FAULTS = _CONTEXT.Value("i"), _CONTEXT.Value("i")


@dataclass
class Totals:
    faults: Counter = field(default_factory=Counter)  # By scenario.
    seconds: Counter = field(default_factory=Counter)
    failures: int = 0


class Servers(ExitStack):
    """One job's own. Each starts when a trial first asks for it."""

    KINDS = {"mongodb": Mongo, "mysql": Mysql, "redis": Redis, "s3": S3}

    def __init__(self, folder):
        super().__init__()
        self._folder, self._started = folder, {}
        self.seconds_starting = 0

    def __getitem__(self, name):
        if name not in self._started:
            began = time.monotonic()
            self._started[name] = server = self.KINDS[name](self._folder / name, durable=False)
            self.callback(server.stop)
            server.start()
            self.seconds_starting += time.monotonic() - began
        return self._started[name]

    def revive(self):
        for server in self._started.values():
            server.thaw()
            server.start()


def cause_faults(scenarios, options, deadline):
    folder, totals = Path(tempfile.mkdtemp(prefix="crawlproj-soak-")), Totals()
    work = [(scenarios, options, deadline, folder / f"job{n}") for n in range(options.jobs)]
    if options.jobs == 1:
        parts = [_run_trials(*work[0])]
    else:
        with ProcessPoolExecutor(options.jobs, _CONTEXT) as pool:
            parts = [job.result() for job in [pool.submit(_run_trials, *each) for each in work]]
    for part in parts:
        totals.faults.update(part.faults)
        totals.seconds.update(part.seconds)
        totals.failures += part.failures
    if not totals.failures:
        shutil.rmtree(folder)
    return totals


def _run_trials(scenarios, options, deadline, folder):
    """A trial's number decides what it does, whichever job takes it. A failure is not repeated."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop servers, and unmount disks.
    totals, failed = Totals(), set()
    with Servers(folder) as servers:
        while _FAULTS.value < options.faults and time.monotonic() < deadline:
            number = _add(_TRIALS, 1)
            scenario, variant = chosen = scenarios[number % len(scenarios)]
            if len(failed) == len(scenarios):
                break
            if chosen in failed:
                continue
            name, began = scenario.__name__, time.monotonic() - servers.seconds_starting
            print(f"{_FAULTS.value:4} {name} {variant}", flush=True)
            place, chance = folder / str(number), random.Random(f"{options.seed} {number}")
            try:
                with Trial(place, chance, servers) as trial:
                    faults = scenario(trial, variant)
                    trial.check_reports()
            except Exception:
                failed.add(chosen)
                report = f"{traceback.format_exc()}FAILED: {name} {variant}. Its files: {place}"
                print(report, flush=True)
            else:
                _add(_FAULTS, faults)
                totals.faults[name] += faults
                totals.seconds[name] += time.monotonic() - servers.seconds_starting - began
                shutil.rmtree(place)
            servers.revive()
    totals.failures = len(failed)
    return totals


def _add(counter, more):
    """Return its value before."""
    with counter.get_lock():
        counter.value += more
        return counter.value - more
