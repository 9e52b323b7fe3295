"""`kill -9` within the short stretches in which stored data changes its shape."""

import shutil

from crawlproj.cache.stores import make_store
from tests.formats import released, released_v2
from tests.soak.trial import SMALL
from tests.support import stores

_STORAGE, _RECORD = "crawlproj.cache.storage", "crawlproj.run.record"


def kill_adding_a_version(trial, backend):
    """Every page differs each day. Some have a past so long that a whole version falls due."""
    trial.begin(backend, **SMALL, past_days=trial.chance.randint(27, 31), past_pages=3)
    trial.settings["ROBOTSTXT_OBEY"] = False  # It would be stored with no new version.
    trial.finish()
    wire, kills = trial.tripwire(f"{_STORAGE}.storage:Storage.write"), 0
    for _ in range(11):
        trial.next_day()
        kills += _trip_a_crawl(trial, wire, HTTPCACHE_REFRESH=True)
    trial.finish()
    return kills


def kill_an_upgrade(trial, backend):
    """The start page is one that the cache of version 1 holds, so it becomes an earlier version."""

    async def version(store):
        return store.version

    trial.open_site(6, 0, 0, proxied_start=f"{released.ORIGIN}/plain")
    trial.project.environment["http_proxy"] = trial.site.server.url
    trial.settings["HTTPCACHE_REFRESH"] = True
    trial.use_cache(backend)
    wire, kills = trial.tripwire(_method_of_store(trial, "set_up")), 0
    for samples in [released.SAMPLES, released_v2.SAMPLES] * 2:
        trial.use_cache(backend)
        released.load(trial.cache, samples)
        trial.history.adopt()
        for _ in range(3):
            if stores.with_store(trial.cache, version) < 3:
                kills += _trip_a_crawl(trial, wire)
        trial.finish()
        assert stores.with_store(trial.cache, version) == 3
        has_version = any(entry.ended for entry in trial.history.known.values())
        assert has_version or samples == released_v2.SAMPLES
    return kills


def kill_a_recompression(trial, backend):
    trial.begin(backend, **SMALL)
    wire = trial.tripwire(
        f"{_STORAGE}.recompress:Recompressor._recompress",
        f"{_STORAGE}.dictionaries:Dictionaries.keep",
        f"{_STORAGE}.upkeep:drop_dictionaries",
        _method_of_store(trial, "repack"),
    )
    kills = 0
    for _ in range(4):
        trial.next_day()
        trial.finish()
        before = dict(trial.history.known)
        for _ in range(3):
            run, is_killed = wire.run(lambda: trial.project.start("cache", "prune", "--recompress"))
            assert is_killed or run.wait().code == 0, run.err
            trial.history.check()
            assert trial.history.known == before, "A page has changed"
            kills += is_killed
            if not is_killed:  # Nothing is left to compress.
                break
    assert "0 added, 0 changed, 0 gone" in trial.finish().err
    return kills


def kill_recording_a_run(trial, backend):
    """First as the record is created, and then as runs are filed in it."""
    trial.begin(backend, **SMALL)
    trial.settings |= trial.chance.choice([{}, {"JOBDIR": "job"}])
    wire, kills = trial.tripwire(f"{_RECORD}.recorder:RunRecorder.open_spider"), 0
    for _ in range(3):
        trial.forget_output()
        kills += _trip_a_crawl(trial, wire)
    wire = trial.tripwire(f"{_RECORD}.verdict:RunJudge.conclude")
    for _ in range(9):
        trial.next_day()
        kills += _trip_a_crawl(trial, wire)
    trial.finish()
    return kills


def kill_migrating_the_record(trial, backend):
    trial.begin(backend, **SMALL)
    wire, kills = trial.tripwire("crawlproj.utils.runs_schema:bring_up_to_date"), 0

    def past():
        result = trial.project.run("rows", "countries", "--history", "--json")
        assert result.code == 0 and result.out, result.err
        return result.out, trial.project.run("runs", "countries", "--json").json

    trial.output.mkdir()
    for _ in range(12):
        trial.forget_output()
        shutil.copy(released_v2.SAMPLES.with_name("v2") / "runs.sqlite", trial.output)
        before = past()
        run, is_killed = wire.run(trial.start)
        assert is_killed or run.wait().code == 0, run.err
        assert past() == before
        kills += is_killed
    assert trial.start().wait().code == 0 and past() == before
    trial.forget_output()
    trial.finish()
    return kills


def kill_writing_exchanges(trial, backend):
    """The last good run still replays, and so does the next."""
    trial.begin(backend, **SMALL)
    wire, kills = trial.tripwire("crawlproj.cache.exchanges.writer:Writer.flush"), 0
    for _ in range(12):
        trial.next_day()
        kills += _trip_a_crawl(trial, wire)
    # From the record, since a kill may have come between a run's verdict and its CSV.
    assert trial.project.run("rows", "checked", "-O", "output/recorded.csv").code == 0
    rows = trial.project.rows("recorded.csv")
    good = [run.number for run in trial.record.runs if run.result == "good"][-1]
    replay = trial.project.run("reparse", "checked", "--as-of", good, "--restore")
    assert replay.code == 0 and trial.project.rows("checked.csv") == rows, replay.err
    trial.finish()
    assert trial.project.run("reparse", "checked", "--diff", "--exit-code").code == 0
    return kills


def kill_delivering_held_items(trial, backend):
    """A feed is whole, or else the record says that its delivery did not end."""
    trial.begin(backend, **SMALL)
    feeds = {"held.jsonl": {"format": "jsonlines", "overwrite": True}}
    trial.settings |= {"RUN_HOLD_OUTPUT": True, "FEEDS": feeds}
    wire, kills = trial.tripwire("crawlproj.run.holding:release"), 0
    for _ in range(12):
        trial.next_day()
        kills += _trip_a_crawl(trial, wire)
        assert trial.record.runs[-1].delivery in ("begun", "done")
        if trial.record.runs[-1].delivery == "done":
            trial.check_rows(trial.project.lines("held.jsonl"))
        else:
            assert trial.project.run("status", "checked").code == 1
    trial.finish()
    trial.check_rows(trial.project.lines("held.jsonl"))
    return kills


def _trip_a_crawl(trial, wire, **settings):
    run, is_killed = wire.run(lambda: trial.start(**settings))
    trial.end(run, must_succeed=not is_killed)
    return is_killed


def _method_of_store(trial, name):
    kind = type(make_store(trial.cache))
    return f"{kind.__module__}:{kind.__name__}.{name}"
