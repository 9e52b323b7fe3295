"""Faults while the state travels. Each crawl is on a machine that has lost all its files."""

import shutil
import time
import uuid

from tests.soak.trial import SMALL
from tests.support.project import wait_until

_STATE = "crawlproj.run.state"


def kill_carrying_the_state(trial, where):
    _begin(trial, where)
    wire = trial.tripwire(
        f"{_STATE}.carrying:_State.put_back",
        f"{_STATE}.carrying:_State.fetch",
        f"{_STATE}.lease:Lease.take",
    )
    kills = 0
    for _ in range(6):
        before = _runs_on_a_new_machine(trial)
        run, is_killed = wire.run(lambda: _start_on_a_new_machine(trial))
        assert run.wait().code == 0 or is_killed, run.err
        kills += is_killed
        _check(trial, before, must_have_grown=not is_killed)
    return kills


def upset_the_bucket(trial, fault):
    _begin(trial, "s3")
    server = trial.servers["s3"]
    for _ in range(2):
        before = _runs_on_a_new_machine(trial)
        run = _start_on_a_new_machine(trial)
        trial.wait_a_while(run, most=20)
        if fault == "frozen":
            server.freeze()
            time.sleep(trial.chance.uniform(1, 4))
            server.thaw()
        else:
            server.stop(kill=True)
            time.sleep(trial.chance.uniform(0, 4))
            server.start()
        result = run.wait(600)
        assert "Traceback" not in result.err, result.err
        assert result.code == 0 or "STATE_URL" in result.err, result.err
        wait_until(lambda: trial.project.run("runs").code == 0)
        _check(trial, before, must_have_grown=result.code == 0)
    return 2


def _begin(trial, where):
    trial.open_site(SMALL["countries"], 0.04, 0)
    if where == "s3":
        trial.project.environment |= trial.servers["s3"].environment()
        url = trial.servers["s3"].url(uuid.uuid4().hex)
    else:
        (folder := trial.project.folder / "bucket").mkdir()
        url = folder.as_uri()
    trial.settings |= {"STATE_URL": url, "STATE_LEASE_SECS": 1, "HTTPCACHE_REFRESH": True}
    assert _start_on_a_new_machine(trial).wait().code == 0


def _wipe(trial):
    for name in ("output", ".scrapy"):
        shutil.rmtree(trial.project.folder / name, ignore_errors=True)


def _start_on_a_new_machine(trial):
    _wipe(trial)
    time.sleep(1.1)  # The lease of a killed crawl.
    return trial.start()


def _runs_on_a_new_machine(trial):
    _wipe(trial)
    return trial.project.run("runs", "--json").json


def _check(trial, before, *, must_have_grown):
    """The state is the earlier one or the new one, and whole."""
    after = _runs_on_a_new_machine(trial)
    assert after[: len(before)] == before and len(after) - len(before) >= must_have_grown
    assert trial.project.run("cache", "verify").code == 0
    result = trial.project.run("reparse", "checked")
    assert result.code == 0, result.err
    trial.check_rows(trial.project.rows("checked.csv"))
    trial.record.check()
