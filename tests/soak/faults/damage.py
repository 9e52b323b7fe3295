"""Records and files that are cut short, bit-flipped or gone."""

from pathlib import Path

from crawlproj.cache.storage import Storage
from crawlproj.cache.stores import make_store
from tests.soak.trial import SMALL
from tests.support import stores
from tests.support.fuzz import damaged


def damage_entries_and_dictionaries(trial, backend):
    async def harm(store):
        infos = sorted([info async for info in store.scan()], key=lambda info: info.url)
        for info in trial.chance.sample(infos, 3):
            await _damage_record(trial, store, info)
            trial.history.note_damage(info.ref, info.stored)
        name, _, used = trial.chance.choice(await store.dictionaries())
        await store.put_dictionary(
            name, damaged(await store.get_dictionary(name), trial.chance), used
        )
        for info in infos:
            if info.dictionary == name:
                trial.history.note_damage(info.ref, info.stored)

    trial.begin(backend, delay=0)
    trial.finish()
    stores.with_store(trial.cache, harm)
    trial.history.check()
    assert trial.finish().stats["httpcache/damaged"] >= 3
    return 4


def damage_versions(trial, backend):
    """Each is found, costs only versions just before it, and stops no crawl from adding more."""

    async def harm(store):
        history = trial.history
        sound = [v for v in history.known.keys() - history.lost if history.known[v].ended]
        page, stored = version = trial.chance.choice(sorted(sound, key=lambda v: (v[0].url, v[1])))
        info = (await Storage(store).timeline(page)).at(stored)
        history.note_damage(page, stored)
        if is_deleted := trial.chance.random() < 0.2:
            await store.history.delete([info.ref])
        else:
            await _damage_record(trial, store.history, info)
        return version, is_deleted

    trial.begin(backend, **SMALL, past_days=70, past_pages=3)
    trial.finish()
    for _ in range(4):
        is_findable = False  # Nothing shows that a record is missing, unless another needs it.
        for _ in range(2):
            version, is_deleted = stores.with_store(trial.cache, harm)
            trial.history.check()
            assert version in trial.history.lost, "A damaged version was read"
            is_findable = not is_deleted
        trial.next_day()
        trial.finish()
        found = trial.project.run("cache", "verify", "--repair", "--json").json["damaged"]
        assert found or not is_findable
        trial.history.check()
    return 8


def damage_files(trial, backend):
    trial.begin(backend, delay=0)
    trial.finish()
    place, trial.history.is_sound = Path(make_store(trial.cache).name), False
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
    trial.history.check()
    trial.history.is_sound = True
    assert "WARNING" not in trial.finish().err
    return 3


async def _damage_record(trial, shelf, info):
    [blob] = await shelf.get([info.ref])
    await shelf.put(info, damaged(blob, trial.chance))
