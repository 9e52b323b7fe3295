"""Files that people already have."""

import asyncio
import base64
import gzip
import hashlib
import io
import json
import random
import re
import zipfile
from contextlib import suppress

import pytest
from scrapy.settings import Settings

from crawlproj.cache import SetupError, open_cache
from crawlproj.cache.project import ProjectCache
from crawlproj.cache.query.catalog import Catalog
from crawlproj.cache.query.filters import Filter
from crawlproj.cache.stores import make_store
from crawlproj.cache.transfer.moves import Transfer
from tests.support.fuzz import EXAMPLES, damaged, mangled
from tests.support.probe import OFFLINE, default_cache

PAGE = b"<html><title>A page</title></html>"
WHEN = "2020-01-02T03:04:05Z"


def record(url, head, body=PAGE, *, kind="response", payload=None, first=b"HTTP/1.1 200 OK"):
    block = first + b"\r\n" + head + b"\r\n" + body
    digest = hashlib.sha1(body if payload is None else payload).hexdigest()
    fields = (
        f"WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nWARC-Date: {WHEN}\r\n"
        f"WARC-Payload-Digest: sha1:{digest}\r\nContent-Length: {len(block)}\r\n\r\n"
    )
    return fields.encode() + block + b"\r\n\r\n"


def imported(probe, *names):
    result = probe.project.run("cache", "import", *names, "--json").json
    return {name: number for name, number in result.items() if number}


def stored(probe):
    with open_cache(default_cache(probe), expiration_secs=0) as cache:
        return {url: response.body for url, response in cache.items()}


def test_what_browser_based_recorders_write(probe):
    chunked = b"%x\r\n%s\r\n0\r\n\r\n" % (len(PAGE), PAGE)
    records = [
        record("http://a.test/gzip", b"Content-Encoding: gzip\r\nContent-Length: 999\r\n"),
        record("http://a.test/br", b"Content-Encoding: br\r\n"),
        record(
            "http://a.test/to",
            b"Location: /br\r\nContent-Length: 9\r\n",
            b"",
            first=b"HTTP/1.1 301 X",
        ),
        record("http://a.test/chunks", b"Transfer-Encoding: chunked\r\n", chunked, payload=PAGE),
        record("http://a.test/a b", b""),
        record("urn:text:http://a.test/", b"", kind="resource"),
        record("http://a.test/500", b"", first=b"HTTP/1.1 500 X"),
        record("http://a.test/wrong", b"", payload=b"other"),
        record("http://a.test/cut", b"Content-Encoding: gzip\r\n", gzip.compress(PAGE)[:-12]),
        record("http://a.test/short", b"Content-Length: 999\r\n"),
    ]
    with zipfile.ZipFile(probe.project.folder / "site.wacz", "w") as package:
        package.writestr("datapackage.json", "{}")
        package.writestr("archive/data.warc.gz", b"".join(map(gzip.compress, records)))
    counts = {"imported": 5, "not_http": 1, "not_cacheable": 1, "damaged": 3}
    assert imported(probe, "site.wacz") == counts
    pages = {f"http://a.test/{path}": PAGE for path in ("gzip", "br", "chunks", "a%20b")}
    assert stored(probe) == pages | {"http://a.test/to": b""}


@pytest.mark.parametrize("name", ["old.arc", "old.arc.gz"])
def test_arc_and_several_paths(probe, name):
    about = b"1 0 Test\nURL IP-address Archive-date Content-type Archive-length\n\n"
    records = [
        b"filedesc://old.arc 0.0.0.0 20200102030405 text/plain %d\n%s\n" % (len(about), about)
    ]
    for number in range(2):
        block = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n" + PAGE
        line = b"http://a.test/%d 127.0.0.1 20200102030405 text/html %d\n" % (number, len(block))
        records.append(line + block + b"\n")
    (probe.project.folder / name).write_bytes(
        b"".join(map(gzip.compress if "gz" in name else bytes, records))
    )
    (probe.project.folder / "b.warc").write_bytes(record("http://a.test/2", b""))
    assert "No such file" in probe.project.run("cache", "import", name, "typo.warc").err
    assert imported(probe, name, "b.warc", name) == {"imported": 3, "already_there": 2}
    assert stored(probe) == {f"http://a.test/{n}": PAGE for n in range(3)}
    probe.project.write("bad.har", "{")
    result = probe.project.run("cache", "import", "bad.har", "b.warc")
    assert (result.code, "1 already there; 1 damaged" in result.out) == (1, True)


def test_one_damaged_record_of_a_wacz_costs_no_other(probe):
    members = [gzip.compress(record(f"http://a.test/{n}", b"")) for n in range(5)]
    with zipfile.ZipFile(path := probe.project.folder / "site.wacz", "w") as package:
        package.writestr("archive/data.warc.gz", b"".join(members))
    path.write_bytes(path.read_bytes().replace(members[2], members[2][:40].ljust(len(members[2]))))
    assert imported(probe, "site.wacz") == {"imported": 4, "damaged": 1}


def test_a_page_that_varies_on_another_programs_headers_is_found_offline(probe, site):
    asked = b"User-Agent: Wget\r\nAccept: */*\r\n"
    request = record(f"{site.url}/a", asked, b"", kind="request", first=b"GET /a HTTP/1.1")
    answer = record(f"{site.url}/a", b"Vary: User-Agent, Accept\r\n")
    (probe.project.folder / "a.warc").write_bytes(request + answer)
    imported(probe, "a.warc")
    assert probe.bodies("/a", **OFFLINE) == [PAGE.decode()]


def test_har(probe, site):
    def entry(path, content, status=200, sent=(), **request):
        headers = {"content-encoding": "br", "content-length": "9999", "set-cookie": "id=SECRET"}
        headers["X-Subject-Token"] = "SECRET"
        pairs = [[{"name": n, "value": v} for n, v in dict(h).items()] for h in (sent, headers)]
        return {
            "startedDateTime": WHEN,
            "request": {"method": "GET", "url": site.url + path, "headers": pairs[0], **request},
            "response": {
                "status": status,
                "headers": pairs[1],
                "content": content,
                "redirectURL": "/gbk",
            },
        }

    mine = {":authority": "a", "cookie": "id=SECRET", "authorization": "Bearer SECRET"}
    entries = [
        entry("/gbk", {"text": "电影", "mimeType": "text/html; charset=gbk"}, sent=mine),
        entry("/png", {"text": base64.b64encode(b"\x89PNG").decode(), "encoding": "base64"}),
        entry("/api", {"text": "[1]"}, method="POST", postData={"text": "q=1"}),
        entry("/to", {"size": 0}, 302),
        entry("/seen", {"text": "again"}, 304),
        entry("/none", {"size": 500}),
        entry("/blocked", {}, 0),
        {"request": {"url": "data:,"}, "response": {}},
        {"request": {}},
    ]
    probe.project.write("a.har", "\ufeff" + json.dumps({"log": {"entries": entries}}))
    counts = {"imported": 5, "no_body": 1, "not_cacheable": 1, "not_http": 1, "damaged": 1}
    assert imported(probe, "a.har") == counts
    steps = "/to", "/png", {"url": "/api", "method": "POST", "body": "q=1"}, "/seen"
    assert probe.bodies(*steps, **OFFLINE) == [
        "电影".encode().decode("latin-1"),
        "\x89PNG",
        "[1]",
        "again",
    ]
    assert "电影" in probe.project.run("cache", "show", f"{site.url}/gbk").out
    probe.project.run("cache", "export", "all.warc")
    assert b"SECRET" not in (probe.project.folder / "all.warc").read_bytes()
    assert probe.bodies("/gbk") == ["gone"]  # A live crawl doesn't get the user's own page.


def pages_of_each(path, contents):
    """Import each content from `path` into an empty cache, and give what that then holds."""
    project = ProjectCache(Settings())

    async def take():
        async with make_store("memory://") as store:
            catalog = Catalog(project, store)
            with suppress(SetupError):
                await Transfer(catalog, Filter(), lambda message: None).import_from([path])
            return [await catalog.storage.read(info.ref) async for info in store.scan()]

    with asyncio.Runner() as runner:
        for content in contents:
            path.write_bytes(content)
            yield runner.run(take())


@pytest.mark.fuzz
def test_a_mangled_entry_of_a_har_costs_no_other(tmp_path):
    headers, chance = [{"name": "Vary", "value": "Accept"}], random.Random(1)
    sent = {"params": [{"name": "q", "value": "1"}]}
    content = {"text": "AAAA", "encoding": "base64", "size": 3, "mimeType": "text/html"}
    odd, sound = (
        {
            "startedDateTime": WHEN,
            "request": {"method": "POST", "url": url, "headers": headers, "postData": sent},
            "response": {"status": 302, "headers": headers, "content": content, "redirectURL": "/"},
        }
        for url in ("http://a.test/odd", "http://a.test/sound")
    )
    logs = ({"log": {"entries": [mangled(odd, chance), sound]}} for _ in range(EXAMPLES))
    for pages in pages_of_each(tmp_path / "a.har", (json.dumps(log).encode() for log in logs)):
        assert "http://a.test/sound" in [page.url for page in pages]


@pytest.mark.fuzz
@pytest.mark.parametrize("name", ["a.warc", "a.wacz"])
def test_damaged_revisits_and_packages_give_only_true_pages(tmp_path, name):
    path, chance = tmp_path / name, random.Random(1)
    refers = f"WARC-Refers-To-Target-URI: http://a.test/0\r\nWARC-Refers-To-Date: {WHEN}\r\n"
    revisit = record("http://a.test/1", b"", b"", kind="revisit", payload=PAGE)
    whole = revisit.replace(b"WARC-Date", refers.encode() + b"WARC-Date")
    whole += record("http://a.test/0", b"")
    if name.endswith("z"):
        with zipfile.ZipFile(path, "w") as package:
            package.writestr(zipfile.ZipInfo("a.warc"), whole, zipfile.ZIP_DEFLATED)
        whole = path.read_bytes()
    assert [page.body for page in next(pages_of_each(path, [whole]))] == [PAGE] * 2
    for pages in pages_of_each(path, (damaged(whole, chance) for _ in range(EXAMPLES))):
        assert all(page.body == PAGE for page in pages)


@pytest.mark.parametrize("damage", [{6: 0x54}, {9: 0x08, 46: 0xFF}], ids=["version", "name"])
def test_a_wacz_with_a_damaged_directory_is_refused(tmp_path, damage):
    with zipfile.ZipFile(path := tmp_path / "a.wacz", "w") as package:
        package.writestr("a.warc", record("http://a.test/", b""))
    data = bytearray(path.read_bytes())
    for place, byte in damage.items():
        data[data.index(b"PK\1\2") + place] = byte
    assert list(pages_of_each(path, [data])) == [[]]


def har(*entries):
    return json.dumps({"log": {"entries": list(entries)}})


def exchange(path, content, headers=(), second=0, **request):
    listed = [{"name": name, "value": value} for name, value in dict(headers).items()]
    return {
        "startedDateTime": f"2020-01-02T03:04:0{second}Z",
        "request": {"method": "GET", "url": f"http://a.test/{path}", **request},
        "response": {"status": 200, "headers": listed, "content": content},
    }


def bodies_of(path, *contents):
    return [{p.url[14:]: p.body for p in pages} for pages in pages_of_each(path, contents)]


def test_a_hars_bodies_are_whole_or_left_out(tmp_path):
    marked, length = {"encoding": "base64"}, {"Content-Length": "11"}
    aborted = exchange("page", {"text": "<h1>"}, second=3)
    aborted["response"]["_error"] = "net::ERR_INCOMPLETE_CHUNKED_ENCODING"
    unsaved = exchange("page", {"text": "", "size": 0}, second=4)
    unsaved["response"]["bodySize"] = 5120
    text = har(
        exchange("short", marked | {"text": "pong", "size": -1}, {"Content-Length": "4"}),
        exchange("unsized", marked | {"text": "<p>Hello</p>", "size": 0}),
        exchange("packed", marked | {"text": "<p>Hello</p>", "size": 7}),
        exchange("marked", marked | {"text": "<p>Plain, and long enough</p>"}),
        exchange("word", marked | {"text": "abcd", "size": 4}),
        exchange("wrapped", marked | {"text": "YW\nJj", "size": 3}),
        exchange("damaged", marked | {"text": "YW*j", "size": 3}),
        exchange("page", {"text": "<h1>ok</h1>"}, length),
        exchange("page", {"text": "", "size": 0}, length, second=1),
        exchange("page", {"text": "<h1>", "size": 4}, length, second=2),
        aborted,
        unsaved,
        exchange("page", {"text": "", "size": 0}, {"Transfer-Encoding": "chunked"}, second=5),
        exchange("unpadded", marked | {"text": "YWI", "size": 2}),
        exchange("empty", {"text": "", "size": 0}, {"Content-Length": "0"}),
        exchange("attached", {"_file": "a.html"}),
        exchange("outside", {"_file": "../secret"}),
    )
    expected = {"marked": b"<p>Plain, and long enough</p>", "word": b"abcd", "wrapped": b"abc"}
    expected |= {"page": b"<h1>ok</h1>", "empty": b"", "attached": PAGE, "unpadded": b"ab"}
    expected |= {"short": b"pong", "unsized": b"<p>Hello</p>", "packed": b"<p>Hello</p>"}
    (folder := tmp_path / "log").mkdir()
    (folder / "a.html").write_bytes(PAGE)
    (tmp_path / "secret").write_text("not for the cache")
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as package:
        package.writestr("log/har.har", text)
        package.writestr("log/a.html", PAGE)
    assert bodies_of(folder / "a.har", text.encode()) == [expected]
    assert bodies_of(tmp_path / "a.zip", zipped.getvalue()) == [expected]


def test_attached_text_is_in_utf_8_whatever_its_header_says(tmp_path):
    (tmp_path / "a.html").write_text("café", encoding="utf-8")
    latin = {"Content-Type": "text/html; charset=iso-8859-1"}
    text = har(exchange("a", {"_file": "a.html"}, latin))
    [[page]] = pages_of_each(tmp_path / "a.har", [text.encode()])
    assert page.header("Content-Type") == "text/html; charset=utf-8"


def test_a_post_of_a_har_is_found_however_it_was_recorded(probe):
    form, multipart = "application/x-www-form-urlencoded", "multipart/form-data; boundary="
    part = '--{0}\r\nContent-Disposition: form-data; name="q"\r\n\r\nc++\r\n--{0}--\r\n'
    upload = part.replace('"q"', '"q"; filename="a.c"\r\nContent-Type: text/x-c')
    file = {"name": "q", "value": "c++", "fileName": "a.c", "contentType": "text/x-c"}
    recorded = {
        "upload": {"mimeType": f"{multipart}A", "params": [file]},
        "boundary": {"mimeType": f"{multipart}A", "text": part.format("A")},
        "parts": {"mimeType": f"{multipart}A", "params": [{"name": "q", "value": "c++"}]},
        "decoded": {"mimeType": form, "params": [{"name": "q", "value": "c++"}]},
        "encoded": {"mimeType": form, "params": [{"name": "q", "value": "c%2B%2B"}]},
        "latin": {"mimeType": form, "params": [{"name": "q", "value": "caf%E9"}]},
        "base64": {"mimeType": form, "text": "cT1jJTJCJTJC", "encoding": "base64"},
    }
    entries = (exchange(n, {"text": n}, method="POST", postData=v) for n, v in recorded.items())
    probe.project.write("a.har", har(*entries).replace("http://a.test", probe.site.url))
    imported(probe, "a.har")
    steps = []
    for name, sent in recorded.items():
        is_form = sent["mimeType"] == form
        headers = {"Content-Type": form if is_form else f"{multipart}B", "X-Requested-With": "x"}
        body = "q=c%2B%2B" if is_form else (upload if name == "upload" else part).format("B")
        steps.append({"url": f"/{name}", "method": "POST"})
        steps[-1] |= {"headers": headers, "body": "q=caf%E9" if name == "latin" else body}
    assert probe.bodies(*steps, **OFFLINE) == list(recorded)


def test_a_revisit_that_names_no_original_and_a_request_with_no_request_line(tmp_path):
    def revisit(url, etag):
        whole = record(url, b"ETag: %s\r\n" % etag, b"", kind="revisit", first=b"HTTP/1.1 304 X")
        return re.sub(rb"WARC-Payload-Digest.*\n", b"", whole).replace(b"2020-", b"2021-")

    records = [
        record("http://a.test/same", b"Host: a.test\r\n", b"", kind="request", first=b"HTTP/1.1 "),
        record("http://a.test/same", b"ETag: 1\r\n"),
        record("http://a.test/other", b"", b"", kind="request", first=b"undefined /other HTTP/1.1"),
        record("http://a.test/other", b"ETag: 1\r\n"),
        revisit("http://a.test/same", b"1"),
        revisit("http://a.test/other", b"2"),
    ]
    [pages] = pages_of_each(tmp_path / "a.warc", [b"".join(records)])
    seen = {page.url[14:]: (page.method, page.validated > page.stored) for page in pages}
    assert seen == {"same": ("GET", True), "other": ("GET", False)}


def test_a_revisit_finds_its_original_by_the_records_id(tmp_path):
    def capture(year, field, body, **more):
        whole = record("http://a.test/a", b"", body, **more).replace(b"2020-", year + b"-")
        return re.sub(rb"WARC-Payload-Digest.*\n", field + b"\r\n", whole)

    records = [
        capture(b"2020", b"WARC-Record-ID: <urn:a>", b"first"),
        capture(b"2021", b"WARC-Record-ID: <urn:b>", b"second"),
        capture(b"2022", b"WARC-Refers-To: <urn:a>", b"", kind="revisit", first=b"HTTP/1.1 304 X"),
    ]
    assert bodies_of(tmp_path / "a.warc", b"".join(records)) == [{"a": b"first"}]


def test_a_folder_is_read_at_any_depth_and_past_a_cut_file(probe):
    for name in ("a", "c", "deeper/d"):
        probe.project.write(f"all/{name}.har", har(exchange(name, {"text": name})))
    probe.project.write("all/b.har", '{"log": ')
    result = probe.project.run("cache", "import", "all")
    assert result.code == 1 and "b.har is not a whole HAR file" in result.out + result.err
    assert sorted(stored(probe).values()) == [b"a", b"c", b"deeper/d"]
