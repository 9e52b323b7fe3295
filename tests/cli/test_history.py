"""The commands that show, search, move and shrink versions."""

import gzip
import io
import random
import signal
from datetime import UTC, datetime

import pytest
from warcio.archiveiterator import ArchiveIterator
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from crawlproj.cache import open_cache
from crawlproj.cache.entry import Ref
from crawlproj.cache.storage import Storage
from tests.support import stores
from tests.support.project import wait_until
from tests.support.site import links

PAGE = "http://a.test/shop"
HTML = "<title>Shop</title><script>t={}</script><p>Tea: <b>{}</b> euros<p hidden>{}<p>Café"
DAY = 86400


def version(days_ago, token, price):
    headers = [("Content-Type", "text/html; charset=utf-8")]
    body = HTML.format(token, price, token).encode()
    return stores.entry(PAGE, body, age=days_ago * DAY, headers=headers)


@pytest.fixture
def cache(project, new_url, request):
    """Runs `scrapy cache` on a page with three versions, and another that is newer."""
    on_each = "cache_url" in request.fixturenames
    url = request.getfixturevalue("cache_url") if on_each else new_url("sqlite")
    project.settings["HTTPCACHE_URL"] = url
    versions = version(9, 1, 3), version(8, 1, 3), version(5, 2, 3), version(2, 3, 4)
    stores.put(url, *versions, stores.entry("http://a.test/new", b"\x00Tea", kind="binary"))

    def run(*arguments, code=0, **settings):
        result = project.run("cache", *arguments, **settings)
        assert (result.code, "Traceback" in result.err) == (code, False), result.err
        return result

    run.url = url
    return run


def story(url, page=PAGE):
    with open_cache(url) as pages:
        return [(v.first_seen, v.last_seen, v.response.body) for v in pages.versions(page)]


def test_history_and_diff_judge_by_the_visible_text(cache):
    listed = cache("history", PAGE, "--json").json
    assert [each["text_changed"] for each in listed] == [False, False, True]
    assert listed[0]["first_seen"] < listed[0]["last_seen"]
    assert "same text" in cache("history", PAGE).out
    assert cache("diff", PAGE).out.splitlines()[3:] == [
        " Shop",
        "-Tea: 3 euros",
        "+Tea: 4 euros",
        " Café",
    ]
    assert "the same visible text" in cache("diff", PAGE, 1, 2).out
    assert "+<title>Shop</title><script>t=2" in cache("diff", PAGE, "--until", "3d", "--source").out
    assert cache("diff", PAGE, "--since", "7d", "--json").json["old"]["version"] == 1
    assert "no version 9" in cache("diff", PAGE, 9, code=1).err
    assert "as early as" in cache("diff", PAGE, "--since", "20d", code=1).err
    assert "not in the cache" in cache("history", f"{PAGE}/other", code=1).err


def test_show_ls_and_export_take_a_date(cache, new_url):
    first_seen = cache("history", PAGE, "--json").json[1]["first_seen"]
    assert b"t=2" in cache("show", PAGE, "--as-of", first_seen, "--raw").raw
    assert "as of" in cache("show", PAGE, "--as-of", "10d", code=1).err
    assert [each["url"] for each in cache("ls", "--as-of", "3d", "--json").json] == [PAGE]
    cache("export", "then.warc", "--as-of", "7d")
    cache("import", "then.warc", HTTPCACHE_URL=(other := new_url("sqlite")))
    assert story(other) == story(cache.url)[:1]


def test_grep_searches_decoded_pages(cache):
    gbk = [("Content-Type", "text/html; charset=gbk")]
    stores.put(
        cache.url, stores.entry("http://b.test/", "\n电影\x1b[2J".encode("gbk"), headers=gbk)
    )
    assert cache("grep", "电影").out == "http://b.test/:2: 电影\\x1b[2J\n"
    assert cache("grep", "-il", "CAFÉ|tea").out == f"{PAGE}\n"
    assert cache("grep", "Tea", "--host", "b.test", code=1).out == ""
    cache("grep", "Tea: 3", "--text", code=1)
    assert len(cache("grep", "Tea: 3", "--text", "--all-versions", "--json").json) == 2
    assert "Tea: 3" in cache("grep", "Tea", "--text", "--as-of", "3d").out


def test_copy_export_stats_and_rm_cover_versions(cache, cache_url, new_url, project):
    copied, imported = new_url("file"), new_url("sqlite")
    assert cache("stats", "--json").json["versions"] == 2
    assert [cache("copy", copied, "--json").json["versions"] for _ in range(2)] == [2, 0]
    cache("export", "all.warc.gz", "--all-versions")
    with (project.folder / "all.warc.gz").open("rb") as file:
        kinds = [record.rec_type for record in ArchiveIterator(file, check_digests="raise")]
    assert (kinds.count("response"), kinds.count("revisit")) == (4, 1)
    cache("import", "all.warc.gz", HTTPCACHE_URL=imported)
    assert story(copied) == story(imported) == story(cache_url)
    cache("rm", PAGE)
    cache("clear", "--yes", HTTPCACHE_URL=copied)
    for url in (cache_url, copied):
        assert cache("stats", "--json", HTTPCACHE_URL=url).json["versions"] == 0


@pytest.mark.parametrize(("victim", "lost"), [(35, 4), (39, 8)])
def test_verify_finds_damaged_versions_and_repair_keeps_the_rest(cache, victim, lost):
    page = "http://a.test/long"
    ref, template = Ref(stores.key(page), page), random.Random(0).randbytes(500)
    entries = [stores.entry(page, template + b"%d" % n, age=(50 - n) * DAY) for n in range(40)]
    stores.put(cache.url, *entries)

    async def flip(store):
        info = (await Storage(store).timeline(ref)).versions[39 - victim]
        shelf = store.history if victim < 39 else store
        await shelf.put(info, (await shelf.get([info.ref]))[0][:-1])

    stores.with_store(cache.url, flip)
    assert f": {lost} damaged" in cache("verify", code=1).out
    cache("verify", "--repair")
    assert cache("verify", "--json").json["damaged"] == 0
    assert len(cache("history", page, "--json").json) == 40 - lost
    assert cache("show", page, "--as-of", "18.5d", "--raw").raw == entries[31].body
    cache("show", page, "--as-of", "16d", code=1)  # Not the older version, in the lost one's place.


def test_import_reads_revisits_in_any_order_and_counts_those_with_no_original(cache, project):
    def capture(writer, day, body, url=PAGE, refers_to=None, headers=True):
        date = f"2020-01-{day:02}T00:00:00Z"
        fields = [("Content-Type", "text/plain"), ("Content-Encoding", "gzip")]
        http, packed = StatusAndHeaders("200 OK", fields, "HTTP/1.1"), gzip.compress(body, mtime=0)
        record = writer.create_warc_record(
            url, "response", io.BytesIO(packed), len(packed), http_headers=http
        )
        if refers_to is not None:
            digest = record.rec_headers["WARC-Payload-Digest"]
            record = writer.create_revisit_record(
                url, digest, PAGE, date, http if headers else None
            )
            record.rec_headers.replace_header("WARC-Refers-To-Date", refers_to)
            if not refers_to:
                record.rec_headers.remove_header("WARC-Refers-To-Date")
        record.rec_headers.replace_header("WARC-Date", date)
        writer.write_record(record)

    cache("clear", "--yes")
    with (project.folder / "a.warc").open("wb") as a, (project.folder / "b.warc").open("wb") as b:
        first, second = WARCWriter(a, gzip=False), WARCWriter(b, gzip=False)
        capture(first, 5, b"one", refers_to="", headers=False)
        capture(first, 7, b"one", "http://a.test/twin", refers_to="")
        capture(first, 9, b"unknown", refers_to="")
        capture(first, 1, b"one")
        capture(second, 4, b"one", refers_to="2020-01-01T00:00:00Z")
        capture(second, 3, b"two")
    counts = cache("import", "a.warc", "--json").json
    assert (counts["imported"], counts["no_original"], counts["damaged"]) == (3, 1, 0)
    assert cache("import", "b.warc", "--json").json["imported"] == 2
    days = [(first.day, last.day, body) for first, last, body in story(cache.url)]
    assert days == [(1, 1, b"one"), (3, 3, b"two"), (4, 5, b"one")]
    twin = datetime(2020, 1, 7, tzinfo=UTC)
    assert story(cache.url, "http://a.test/twin") == [(twin, twin, b"one")]


WORDS = [random.Random(n).randbytes(6).hex() for n in range(1500)]


def prose(number):
    """Pages with no template, in one language: only a trained dictionary helps them."""
    return " ".join(random.Random(number).choices(WORDS, k=300)).encode()


def test_recompress_shrinks_what_it_can_and_keeps_every_page(cache, cache_url):
    pages = {f"http://c.test/{n}": prose(n) for n in range(150)}
    stores.put(cache_url, *(stores.entry(url, body) for url, body in pages.items()))
    before, versions = stores.infos(cache_url), story(cache_url)
    cache("prune", "--recompress")
    after = stores.infos(cache_url)
    assert all(new.stored_size <= old.stored_size for old, new in zip(before, after, strict=True))
    assert sum(i.stored_size for i in after) < 0.7 * sum(i.stored_size for i in before)
    with open_cache(cache_url) as stored:
        assert {url: stored[url].body for url in pages} == pages
    assert (story(cache_url), cache("verify", "--json").json["damaged"]) == (versions, 0)


def test_a_killed_recompress_loses_nothing(cache, project):
    stores.put(cache.url, *(stores.entry(f"http://c.test/{n}", prose(n) * 3) for n in range(200)))
    before = stores.infos(cache.url)
    run = project.start("cache", "prune", "--recompress")
    wait_until(lambda: stores.infos(cache.url) != before)
    run.signal(signal.SIGKILL)
    run.wait()
    assert cache("verify", "--json").json["checked"] == 202


def test_many_sites_that_take_turns_compress_as_well_as_a_few():
    def bytes_a_page(sites):
        async def write(store):
            storage = Storage(store)
            for number in range(8):
                for site in range(sites):
                    body = random.Random(site).randbytes(2000) + b"%d" % number
                    url = f"http://{site}.test/{number}"
                    await storage.write(stores.key(url), stores.entry(url, body))
            return sum([info.stored_size async for info in store.scan()]) / sites / 8

        return stores.with_store("memory://", write)

    assert bytes_a_page(300) < 1.05 * bytes_a_page(3) < 1000


def test_verify_finds_the_versions_of_a_page_that_has_been_lost(project, site, cache_url):
    async def lose_one(store):
        await store.delete([info.ref async for info in store.scan() if info.url.endswith("/lost")])

    project.settings |= {"HTTPCACHE_URL": cache_url, "HTTPCACHE_REFRESH": True}
    for day in range(3):
        site.default = links("/lost") + f"<p>Day {day}" + "<p>The same on every day." * 20
        project.crawl("site", site)
    stores.with_store(cache_url, lose_one)
    found = project.run("cache", "verify")
    assert (found.code, found.out.count("/lost: its version of")) == (1, 2)
    assert "2 damaged, and removed" in project.run("cache", "verify", "--repair").out
    assert project.run("cache", "verify", "--json").json["versions"] == 4  # With robots.txt's.
