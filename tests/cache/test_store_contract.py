"""What every store must do."""

import asyncio
import os
import random

import pytest

from crawlproj.cache.entry import VARIANT_MARK, CallbackRecord, Info, Ref
from crawlproj.cache.errors import CacheDamaged
from crawlproj.cache.policy import Rules
from crawlproj.cache.storage import Storage, upkeep
from tests.conftest import BACKENDS
from tests.support import stores


@pytest.fixture(params=[*BACKENDS, "memory"])
def run(request, new_url):
    url = new_url(request.param)
    return lambda work: stores.with_store(url, work)


def info(url, when=1000.25, dictionary=b""):
    return Info(stores.key(url), url, "GET", 200, when - 1, when, 10, 5, dictionary)


async def listed(store):
    return sorted([each async for each in store.scan()])


def templated(number, template=0):
    shared = random.Random(template).randbytes(3000).hex()
    return f"<html>{shared}<p>{number}</p></html>".encode()


def test_put_get_replace_and_delete(run):
    one, other = info("http://a.test/1"), info("http://a.test/2")

    async def work(store):
        assert await store.get([one.ref]) == [None]
        await store.put(one, b"old")
        await store.put(one, bytes(range(256)))
        assert await store.get([other.ref, one.ref, one.ref]) == [None, *[bytes(range(256))] * 2]
        assert await listed(store) == [one]
        await store.delete([one.ref, other.ref])
        assert (await store.get([one.ref]), await listed(store)) == ([None], [])

    run(work)


@pytest.mark.parametrize("name", ["pages", "history", "exchanges"])
def test_swap_replaces_only_what_the_writer_has_seen(run, name):
    one = info("http://a.test/1")

    async def work(store):
        shelf = getattr(store, name, store)
        assert not await shelf.swap(one, b"early", b"unseen")
        assert await shelf.swap(one, b"first", None)
        assert not await shelf.swap(one, b"late", None)
        assert not await shelf.swap(one, b"late", b"unseen")
        racers = [shelf.swap(one, b"racer %d" % n, b"first") for n in range(5)]
        won = await asyncio.gather(*racers)
        assert won.count(True) == 1
        assert await shelf.get([one.ref]) == [b"racer %d" % won.index(True)]
        assert await (store.history if name == "pages" else store).get([one.ref]) == [None]

    run(work)


def test_a_prefix_lists_the_variants_of_one_page(run):
    family = b"\xff" * 8 + VARIANT_MARK
    own = [info("http://a.test/")._replace(key=family + bytes([n]) * 8) for n in (0, 7, 255)]
    other = info("http://a.test/")._replace(key=b"\xfe" + own[0].key[1:])

    async def work(store):
        for shelf in (store, store.history, store.exchanges):
            for each in (*own, other):
                await shelf.put(each, b"x")
            assert sorted(await shelf.starting_with(Ref(family, own[0].url))) == own
            assert await shelf.starting_with(Ref(family + b"\7\7", own[0].url)) == own[1:2]

    run(work)


def test_awkward_urls_never_collide(run):
    paths = ["/?a+b", "/?a*b", "/a", "/a/b", "/a/", "/A", "/../../x", "/%2e%2e/%2e%2e/y", "/CON"]
    paths += ["/" + "x" * 2000, "/y" * 1000, "/%00", "/%E7%94%B5%E5%BD%B1", "/'; DROP TABLE x; --"]
    entries = [info("http://a.test" + path) for path in paths]

    async def work(store):
        for each in entries:
            await store.put(each, each.url.encode())
        assert await store.get([e.ref for e in entries]) == [e.url.encode() for e in entries]
        assert await listed(store) == sorted(entries)

    run(work)


def test_a_body_over_16_mb_is_stored_and_replaced(run):
    one, large = info("http://a.test/large"), os.urandom(20_000_000)

    async def work(store):
        for blob in (large, large[::-1][:9_000_000], b"small"):
            await store.put(one, blob)
            assert (await store.get([one.ref]))[0] == blob

    run(work)


def test_a_scan_spans_batches_and_allows_deleting(run):
    entries = [info(f"http://a.test/{number}") for number in range(1100)]

    async def work(store):
        for each in entries:
            await store.put(each, b"x")
        assert await listed(store) == sorted(entries)
        assert await upkeep.delete(Storage(store), store.scan()) == 1100
        await store.compact()
        assert (await listed(store), await store.faults()) == ([], [])

    run(work)


def test_takes_outlive_a_new_copy_and_go_with_the_page(run):
    one = info("http://a.test/")
    records = [CallbackRecord(one.key, spider, "parse", 5.0, "") for spider in ("a.$b", "A.$b")]

    async def work(store):
        await store.put(one, b"1")
        await store.add_records([records[0]._replace(run=1.0), records[1]])
        await store.add_records(records[:1])
        await store.put(one, b"2")
        assert sorted(await store.records([one.key])) == sorted(records)
        await store.delete([one.ref])
        assert await store.records([one.key]) == []

    run(work)


def test_prune_drops_only_old_dictionaries_that_no_entry_needs(run):
    needed, recent, unused = (bytes([n]) * 16 for n in range(3))

    async def work(store):
        for name, used in ((needed, 1), (recent, 9000), (unused, 1)):
            await store.put_dictionary(name, b"data", used)
        await store.put(info("http://a.test/", dictionary=needed), b"x")
        await store.delete_dictionary(recent, unused_since=8000)
        assert (await upkeep.prune(Storage(store), Rules(), now=10_000)).dictionaries == 1
        assert sorted(await store.dictionaries()) == [(needed, 4, 1), (recent, 4, 9000)]
        assert [await store.get_dictionary(name) for name in (needed, unused)] == [b"data", None]

    run(work)


def test_entries_share_a_dictionary_which_a_writer_restores(run):
    entries = [stores.entry(f"http://a.test/{n}", templated(n)) for n in range(10)]
    ref = Ref(stores.key(entries[-1].url), entries[-1].url)

    async def work(store):
        writer = Storage(store)
        for each in entries:
            await writer.write(stores.key(each.url), each)
        written = sorted(await listed(store), key=lambda each: each.url)
        assert written[-1].stored_size < 200 < 3000 < written[0].stored_size
        await store.delete_dictionary(written[-1].dictionary, unused_since=2e9)
        with pytest.raises(CacheDamaged, match="dictionary is missing"):
            await Storage(store).read(ref)
        await writer.finish_writing()
        assert await Storage(store).read(ref) == entries[-1]

    run(work)


def test_a_page_that_is_not_anonymous_never_becomes_a_dictionary(run):
    async def work(store):
        writer = Storage(store)
        for number in range(10):
            private = stores.entry(f"http://a.test/{number}", templated(number), anonymous=False)
            await writer.write(stores.key(private.url), private)
        assert await store.dictionaries() == []

    run(work)
