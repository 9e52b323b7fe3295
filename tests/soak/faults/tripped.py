"""`kill -9` within the short stretches in which stored data changes its shape."""

from crawlproj.cache.stores import make_store
from tests.formats import released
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
    """The start page is one that the released cache holds, so it becomes an earlier version."""

    async def version(store):
        return store.version

    trial.open_site(6, 0, 0, proxied_start=f"{released.ORIGIN}/plain")
    trial.project.environment["http_proxy"] = trial.site.server.url
    trial.settings["HTTPCACHE_REFRESH"] = True
    trial.use_cache(backend)
    wire, kills = trial.tripwire(_method_of_store(trial, "set_up")), 0
    for _ in range(4):
        trial.use_cache(backend)
        released.load(trial.cache)
        trial.history.adopt()
        for _ in range(3):
            if stores.with_store(trial.cache, version) == 1:
                kills += _trip_a_crawl(trial, wire)
        trial.finish()
        assert stores.with_store(trial.cache, version) == 3
        assert any(entry.ended for entry in trial.history.known.values())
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
    wire = trial.tripwire(f"{_RECORD}.verdict:Judge.conclude")
    for _ in range(9):
        trial.next_day()
        kills += _trip_a_crawl(trial, wire)
    trial.finish()
    return kills


def _trip_a_crawl(trial, wire, **settings):
    run, is_killed = wire.run(lambda: trial.start(**settings))
    trial.end(run, must_succeed=not is_killed)
    return is_killed


def _method_of_store(trial, name):
    kind = type(make_store(trial.cache))
    return f"{kind.__module__}:{kind.__name__}.{name}"
