"""The scenarios. Each is given a trial and a variant, and returns how many faults it caused."""

import os
import resource
import signal
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from crawlproj.cache.stores import make_store
from tests.soak.trial import signed
from tests.support import stores
from tests.support.databases import stored_rows
from tests.support.fuzz import damaged
from tests.support.site import Reply, redirect

BACKENDS = ("sqlite", "file", "mongodb", "mysql")
NOTICE = "<title>Maintenance</title>"


def kill_a_crawl(trial, backend):
    trial.use_cache(backend)
    trial.settings |= trial.chance.choice(
        [{}, {"JOBDIR": "job"}, {"JOBDIR": "job", "BLOOM_ENABLED": 1}]
    )
    kills = 0
    for _ in range(4):
        run = trial.start()
        if trial.chance.random() < 0.25:  # Starting up, or writing the output.
            time.sleep(trial.chance.uniform(0.4, 1.6))
        else:
            trial.wait_a_while(run)
        run.signal(signal.SIGKILL)
        kills += trial.end(run, must_succeed=False).code != 0
    trial.finish()
    trial.check_cache()
    return kills


def kill_workers(trial, backend):
    trial.use_cache(backend)
    trial.use_redis()
    trial.settings["MONGO_URL"] = output = trial.new_url("mongodb")
    run, kills = trial.start("--workers", 2), 0
    for _ in range(3):
        trial.wait_a_while(run, 30)
        with suppress(ProcessLookupError, IndexError):
            os.kill(trial.chance.choice(run.children()), signal.SIGKILL)
            kills += 1
    if trial.chance.random() < 0.5:
        run.signal(signal.SIGKILL)
        kills += trial.end(run, must_succeed=False).code != 0
        trial.finish("--workers", 2)
    else:
        trial.end(run, must_succeed=True)
    trial.check_rows(stored_rows(output, "checked"))
    trial.check_cache()
    return kills


def damage_entries_and_dictionaries(trial, backend):
    async def harm(store):
        for info in trial.chance.sample(sorted([info async for info in store.scan()]), 3):
            [blob] = await store.get([info.ref])
            await store.put(info, damaged(blob, trial.chance))
        name, _, used = trial.chance.choice(await store.dictionaries())
        await store.put_dictionary(
            name, damaged(await store.get_dictionary(name), trial.chance), used
        )

    trial.use_cache(backend)
    trial.finish()
    stores.with_store(trial.cache, harm)
    assert trial.finish().stats["httpcache/damaged"] >= 3
    trial.check_cache()
    return 4


def damage_files(trial, backend):
    trial.use_cache(backend)
    trial.finish()
    place = Path(make_store(trial.cache).name)
    for _ in range(3):
        files = [place] if place.is_file() else sorted(p for p in place.rglob("*") if p.is_file())
        own = [path for path in files if path.suffix != ".page" and path.name != "format"]
        path = trial.chance.choice(
            [p for p in trial.chance.choice([files, own]) if p.stat().st_size]
        )
        path.write_bytes(damaged(path.read_bytes(), trial.chance))
        trial.finish()
    repair = trial.project.run("cache", "verify", "--repair")
    assert repair.code == 0, repair.err
    assert "WARNING" not in trial.finish().err
    trial.check_cache()
    return 3


def fill_the_disk(trial, backend):
    """A limit on the size of files fails writes as a full disk does, and needs no root."""
    trial.use_cache(backend)
    trial.settings["HTTPCACHE_URL"] += "?compress=false"
    for most in (3_500, 150_000):
        limit = trial.chance.randint(2_500, most)

        def fill(limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        trial.end(trial.start(popen={"preexec_fn": fill}), must_succeed=False)
    trial.finish()
    trial.check_cache()
    return 2


def upset_a_server(trial, variant):
    name, fault = variant.split()
    server, output = trial.servers[name], None
    trial.use_cache("sqlite" if name == "redis" else name)
    if name == "redis":
        trial.use_redis()
    else:
        output = trial.settings["MONGO_URL" if name == "mongodb" else "MYSQL_URL"] = trial.new_url(
            name
        )
    run = trial.start(*["--workers", 2] * (name == "redis"), DOWNLOAD_DELAY=0.015)
    trial.wait_a_while(run, 90)
    server.freeze() if fault == "frozen" else server.stop(kill=fault == "killed")
    time.sleep(trial.chance.uniform(0.5, 4))
    server.thaw()
    server.start()
    trial.end(run, must_succeed=True)
    if output:
        trial.check_rows(stored_rows(output, "checked"))
    trial.check_cache()
    return 1


def share_a_cache(trial, backend):
    trial.use_cache(backend)
    doomed, *others = [trial.start() for _ in range(3)]
    trial.wait_a_while(doomed, 100)
    doomed.signal(signal.SIGKILL)
    for command in (["rm", "--url", "/view/1"], ["prune"]):
        assert trial.project.run("cache", *command).code == 0
    for run in others:
        trial.end(run, must_succeed=True)
    trial.check_cache()
    return 1


def cut_connections(trial, backend):
    trial.use_cache(backend)
    routes = trial.site.routes
    for path in trial.chance.sample(sorted(routes), 4):  # Three cuts in a row outlast the retries.
        routes[path] = [
            *[replace(routes[path], cut=True)] * trial.chance.randint(1, 3),
            routes[path],
        ]
    for _ in range(2):
        trial.end(trial.start(), must_succeed=False)
        trial.check_cache()
    trial.end(trial.start(RETRY_TIMES=3), must_succeed=True)
    return 4


def have_bad_days(trial, backend):
    """Whatever the site shows, the good CSV stays whole, and no run reports a false change."""
    trial.use_cache(backend)
    workers = trial.chance.choice([[], ["--workers", 2]])
    if workers:
        trial.use_redis()
    trial.finish(*workers)
    good, chance = dict(trial.site.routes), trial.chance
    for _ in range(3):
        reply = chance.choice([NOTICE, Reply("", 404), redirect("/soon"), None])
        if reply:
            victims = chance.sample(
                [path for path in good if "/index/" in path], chance.randint(2, 6)
            )
        else:
            victims = chance.sample([path for path in good if "/view/" in path], 70)
        for path in victims:
            blanked = good[path].body[:-64].decode().replace("places_country", "x")
            text = blanked if reply is None else reply
            trial.site.routes[path] = signed(path, text) if isinstance(text, str) else text
        trial.site.routes["/soon"] = signed("/soon", NOTICE)
        trial.end(run := trial.start(*workers, HTTPCACHE_REFRESH=True), must_succeed=False)
        assert "is suspect" in run.err, run.err
        trial.site.routes = dict(good)
        assert "0 added, 0 changed, 0 gone" in trial.finish(*workers).err
    trial.check_cache()
    return 3


SCENARIOS = [
    *((have_bad_days, backend) for backend in BACKENDS),
    *((scenario, backend) for scenario in (kill_a_crawl, kill_workers) for backend in BACKENDS),
    *((scenario, backend) for scenario in (share_a_cache, cut_connections) for backend in BACKENDS),
    *((damage_entries_and_dictionaries, backend) for backend in BACKENDS),
    *(
        (scenario, backend)
        for scenario in (damage_files, fill_the_disk)
        for backend in BACKENDS[:2]
    ),
    *(
        (upset_a_server, f"{server} {fault}")
        for server in ("mongodb", "mysql", "redis")
        for fault in ("stopped", "killed", "frozen")
    ),
]
