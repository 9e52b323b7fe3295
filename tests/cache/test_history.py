"""Versions in the storage: what is kept, and what damage, races and pruning leave of it."""

import asyncio
import math
import random
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlproj.cache.entry import Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.policy import Rules
from crawlproj.cache.query.history import oldest_first
from crawlproj.cache.storage import Storage, codec, upkeep
from crawlproj.cache.stores import make_store
from tests.conftest import BACKENDS
from tests.support import stores
from tests.support.fuzz import EXAMPLES, chances, damaged, seeded

URL = "http://a.test/page"
REF = Ref(stores.key(URL), URL)
TEMPLATE = random.Random(0).randbytes(8000).hex()
DAY = 86400
START = time.time() // 1 - 400 * DAY


def on_day(day, text=None, **fields):
    body = f"<html>{TEMPLATE}<p>{day if text is None else text}</p>".encode()
    when = START + day * DAY
    return stores.entry(URL, body, stored=when, validated=when, **fields)


async def fill(store, days):
    storage = Storage(store)
    for day in range(days):
        await storage.write(REF.key, on_day(day))
    return storage


async def body_on(store, day):
    try:
        entry = await Storage(store, as_of=START + day * DAY + 1).read(REF)
    except CacheDamaged:
        return "damaged"
    return entry and entry.body


async def story(store):
    """Each version's text, and the days on which it was first and last seen."""
    timeline = await Storage(store).timeline(REF)
    assert timeline.stranded == []
    entries = [await timeline.read(info) for info in oldest_first(timeline)]
    return [
        (e.body[16009:-4].decode(), *(round((t - START) / DAY) for t in (e.stored, e.validated)))
        for e in entries
    ]


@pytest.fixture(params=[*BACKENDS, "memory"])
def run(request, new_url):
    url = new_url(request.param)
    return lambda work: stores.with_store(url, work)


def in_memory(work):
    return stores.with_store("memory://", work)


def test_a_change_makes_a_version_and_the_same_answer_only_moves_its_last_time(run):
    async def work(store):
        storage = Storage(store)
        for day, text in enumerate("aabaa"):
            await storage.write(REF.key, on_day(day, text, headers=[("Date", str(day))]))
        await storage.write(REF.key, on_day(5, "a", status=404))
        await storage.amend(REF, no_reuse="source")
        assert await story(store) == [("a", 0, 1), ("b", 2, 2), ("a", 3, 4), ("a", 5, 5)]
        assert await body_on(store, -1) is None
        assert max([info.stored_size async for info in store.history.scan()]) < 200
        await storage.delete([REF])
        assert [info async for info in store.history.scan()] == []

    run(work)


def test_large_pages_are_deltas_and_pages_that_share_nothing_are_whole(run):
    first, other = (random.Random(seed).randbytes(3_000_000) for seed in (1, 2))
    bodies = [first, b"new" + first, other, b""]

    async def work(store):
        storage = Storage(store)
        for day, body in enumerate(bodies):
            await storage.write(REF.key, replace(on_day(day), body=body))
        assert [await body_on(store, day) for day in range(4)] == bodies
        earlier = oldest_first(await storage.timeline(REF))[:-1]
        assert [bool(info.dictionary) for info in earlier] == [True, False, False]
        assert earlier[0].stored_size < 10_000

    run(work)


@pytest.mark.parametrize("victim", [0, 31, 32, 63, 64, 95, 96, 99])
def test_one_damaged_record_costs_at_most_32_versions_and_is_never_served(victim):
    async def work(store):
        infos = oldest_first(await (await fill(store, 100)).timeline(REF))
        shelf = store if victim == 99 else store.history
        [blob] = await shelf.get([infos[victim].ref])
        await shelf.put(infos[victim], damaged(blob, random.Random(victim)))
        lost = [day for day in range(100) if await body_on(store, day) != on_day(day).body]
        assert lost == list(range(victim // 32 * 32, victim + 1))
        assert {await body_on(store, day) for day in lost} == {"damaged"}

    in_memory(work)


def test_writers_that_race_for_one_page_lose_no_version(cache_url):
    async def writer(number):
        async with make_store(cache_url) as store:
            for turn in range(12):
                entry = stores.entry(URL, on_day(0, f"{number}.{turn}").body)
                await Storage(store).write(REF.key, entry)

    async def race(store):
        await asyncio.gather(*(asyncio.to_thread(asyncio.run, writer(n)) for n in range(3)))
        texts = [text for text, *_ in await story(store)]
        assert sorted(texts) == sorted(f"{n}.{turn}" for n in range(3) for turn in range(12))

    stores.with_store(cache_url, race)


@pytest.mark.parametrize("days", [1, 3, 32])
def test_a_writer_that_dies_between_its_two_writes_leaves_no_trace(days):
    async def die(*arguments):
        raise KeyboardInterrupt

    async def work(store):
        storage = await fill(store, days)
        before, store.swap = await story(store), die
        with pytest.raises(KeyboardInterrupt):
            await storage.write(REF.key, on_day(days, "lost"))
        del store.swap
        assert await story(store) == before
        for day in (days + 1, days + 2):
            await storage.write(REF.key, on_day(day))
        assert (await story(store))[:-2] == before
        assert len([info async for info in store.history.scan()]) == days + 1

    in_memory(work)


def test_a_clock_that_was_ahead_strands_nothing():
    async def work(store):
        for day in (0, 900, 901, 902, 1):
            await Storage(store).write(REF.key, on_day(day))
        assert sorted(text for text, *_ in await story(store)) == ["0", "1", "900", "901", "902"]
        assert [await body_on(store, day) for day in (0, 1)] == [on_day(0).body, on_day(1).body]

    in_memory(work)


def test_with_history_off_no_version_is_added_and_none_answers_for_the_gap(run):
    async def work(store):
        await fill(store, 3)
        await Storage(store, history=False).write(REF.key, on_day(3))
        assert await story(store) == [("0", 0, 0), ("1", 1, 1), ("3", 3, 3)]
        assert await body_on(store, 2) is None
        pruned = await upkeep.prune(Storage(store), Rules(history=False), time.time())
        assert (pruned.versions, await story(store)) == (2, [("3", 3, 3)])

    run(work)


@pytest.mark.parametrize("limit", ["history_secs", "retention", "max_bytes"])
def test_limits_drop_the_oldest_versions_first_and_strand_none(run, limit):
    async def work(store):
        storage = await fill(store, 40)
        infos = oldest_first(await storage.timeline(REF))
        size = sum(i.stored_size for i in [*infos[10:-1], *[i async for i in store.scan()]])
        size += sum(dictionary.size for dictionary in await store.dictionaries())
        # MongoDB's own expiry goes by the real clock, so the limit is what is counted back.
        value = size if limit == "max_bytes" else time.time() - START - 9.5 * DAY
        pruned = await upkeep.prune(storage, Rules(**{limit: value}), time.time())
        assert pruned.versions == 10 or limit == "retention"
        assert await story(store) == [(str(day), day, day) for day in range(10, 40)]

    run(work)


@seeded
@given(st.lists(st.sampled_from("aabc"), min_size=1, max_size=12), chances)
def test_captures_in_any_order_give_the_history_that_a_crawl_would(texts, chance):
    captures = [on_day(day, text) for day, text in enumerate(texts)]

    async def crawl(store):
        for capture in captures:
            await Storage(store).write(REF.key, capture)
        return await story(store)

    async def add(store):
        for is_news in (True, False):
            for capture in chance.sample(captures, len(captures)):
                assert await Storage(store).add_capture(REF.key, capture) == is_news
        assert [await body_on(store, day) for day in range(len(texts))] == [
            capture.body for capture in captures
        ]
        return await story(store)

    assert in_memory(add) == in_memory(crawl)


def test_captures_in_any_order_keep_every_chain_short():
    async def work(store):
        for day in random.Random(1).sample(range(150), 150):
            await Storage(store).add_capture(REF.key, on_day(day))
        timeline, needed = await Storage(store).timeline(REF), {}
        for info in timeline.versions:
            while base := timeline.base_of(info):
                info = base
            needed[info.key] = needed.get(info.key, 0) + 1
        assert (sum(needed.values()), max(needed.values())) == (150, 32)

    in_memory(work)


@seeded
@given(st.binary(), st.binary(), st.binary(), chances)
def test_a_delta_gives_its_version_or_an_error(shared, own, other, chance):
    entry, base = replace(on_day(0), body=shared * 50 + own), shared * 50
    payload = codec.payload(entry)
    frame, needs = codec.pack_version(payload, URL, base)
    for given_frame, given_base in ((frame, base), (frame, other), (damaged(frame, chance), base)):
        blob = codec.seal_packed(REF.key, given_frame, len(payload), needs)
        try:
            read = codec.decode_version(blob, URL, given_base if needs else None)
        except CacheDamaged:
            assert (given_frame, given_base) != (frame, base)
        else:
            assert read == entry or (not needs and given_frame != frame)


@pytest.mark.fuzz
def test_a_damaged_listing_gives_true_versions_or_an_error():
    """A listing has no checksum, though it says which version another is stored against."""
    chance, days = random.Random(1), [on_day(day, day % 3) for day in range(6)]

    async def work(store):
        storage = Storage(store)
        for entry in days:
            await storage.write(REF.key, entry)
        infos, bodies = [i async for i in store.history.scan()], {e.stored: e.body for e in days}
        for _ in range(EXAMPLES):
            info, other = chance.choices(infos, k=2)
            wrong = info._replace(
                stored=chance.choice([info.stored, other.stored, 0.0, math.inf, math.nan]),
                dictionary=chance.choice([other.dictionary, damaged(info.dictionary, chance)]),
                url=chance.choice([URL, URL, ""]),
            )
            [blob] = await store.history.get([info.ref])
            await store.history.put(wrong, blob)
            timeline = await Storage(store).timeline(REF)
            assert timeline.current == days[-1]
            for listed in (*timeline.versions, *timeline.stranded):
                with suppress(CacheDamaged):
                    entry = await timeline.read(listed)
                    assert entry.body == bodies[entry.stored]
            day = chance.randrange(len(days))
            assert await body_on(store, day) in (days[day].body, None, "damaged")
            await store.history.put(info, blob)

    in_memory(work)


def test_a_version_whose_listing_has_an_earlier_time_is_not_served_for_that_time():
    async def work(store):
        info = (await (await fill(store, 3)).timeline(REF)).earlier[0]
        [blob] = await store.history.get([info.ref])
        await store.history.put(info._replace(stored=START + 0.5), blob)
        assert await body_on(store, 0) == "damaged"

    in_memory(work)


def test_a_writer_that_loses_a_race_leaves_no_gap_between_two_versions():
    def page(body, when):
        return stores.entry("http://a.test/", body * 50, stored=when, validated=when)

    async def race(store):
        key, put = stores.key("http://a.test/"), store.history.put

        async def put_after_the_rival(info, blob):
            store.history.put = put
            await Storage(store).write(key, page(b"new", 1021.0))
            await put(info, blob)

        await Storage(store).write(key, page(b"old", 1000.0))
        store.history.put = put_after_the_rival
        await Storage(store).write(key, page(b"new", 1020.0))
        ref = Ref(key, "http://a.test/")
        found = [await Storage(store, as_of=when).read(ref) for when in (1019, 1020.5, 1021)]
        return [entry and entry.body[:3] for entry in found]

    assert stores.with_store("memory://", race) == [b"old", b"old", b"new"]


def test_a_version_that_is_added_while_its_page_is_deleted_goes_too():
    async def race(store):
        key, delete = stores.key("http://a.test/"), store.delete

        async def delete_after_a_write(refs):
            await Storage(store).write(key, stores.entry("http://a.test/", b"new"))
            assert await Storage(store).has_versions()
            await delete(refs)

        await Storage(store).write(key, stores.entry("http://a.test/", b"old"))
        store.delete = delete_after_a_write
        await Storage(store).delete([Ref(key, "http://a.test/")])
        return await Storage(store).has_versions()

    assert stores.with_store("memory://", race) is False
