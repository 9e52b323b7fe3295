"""Files that people already have."""

import base64
import gzip
import hashlib
import json
import zipfile

import pytest

from crawlproj.cache import open_cache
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
