"""`kill -9` of crawls and workers, at any moment."""

import os
import signal
import time
from contextlib import suppress

from tests.support.databases import stored_rows


def kill_a_crawl(trial, backend):
    trial.begin(backend)
    trial.settings |= trial.chance.choice(
        [{}, {"JOBDIR": "job"}, {"JOBDIR": "job", "BLOOM_ENABLED": 1}]
    )
    _perhaps_begin_a_day_earlier(trial)
    kills = 0
    for _ in range(4):
        run = trial.start()
        if trial.chance.random() < 0.25:  # Starting up, or writing the output.
            time.sleep(trial.chance.uniform(0.1, 1.2))
        else:
            trial.wait_a_while(run)
        kills += trial.kill(run)
        trial.end(run, must_succeed=False)
    trial.finish()
    return kills


def kill_workers(trial, backend):
    trial.begin(backend)
    _perhaps_begin_a_day_earlier(trial)
    trial.use_redis()
    trial.settings["MONGO_URL"] = output = trial.new_url("mongodb")
    run, kills = trial.start("--workers", 2), 0
    for _ in range(3):
        trial.wait_a_while(run, 30)
        with suppress(ProcessLookupError, IndexError):
            os.kill(trial.chance.choice(run.children()), signal.SIGKILL)
            kills += 1
    if trial.chance.random() < 0.5:
        kills += trial.kill(run)
        trial.end(run, must_succeed=False)
        trial.finish("--workers", 2)
    else:
        trial.end(run, must_succeed=True)
    trial.check_rows(stored_rows(output, "checked"))
    return kills


def share_a_cache(trial, backend):
    trial.begin(backend)
    doomed, *others = [trial.start() for _ in range(3)]
    trial.wait_a_while(doomed, 100)
    kills = trial.kill(doomed)
    trial.history.note_removal("/view/1")
    for command in (["rm", "--url", "/view/1"], ["prune"]):
        assert trial.project.run("cache", *command).code == 0
    for run in others:
        run.wait()
    for run in others:
        trial.end(run, must_succeed=True)
    return kills


def _perhaps_begin_a_day_earlier(trial):
    """Then there is a good run to compare with, and a good CSV to keep."""
    if trial.chance.random() < 0.5:
        trial.finish()
        trial.next_day()
