import subprocess

import pytest

from tests.cli.conftest import A, B
from tests.support import stores
from tests.support.probe import Probe


def test_stats_ls_and_show_on_every_backend(project, cache_url, filled):
    stats = project.run("cache", "stats", "--json").json
    assert [stats[name] for name in ("pages", "fresh", "expired", "raw_bytes")] == [4, 2, 2, 51]
    assert stats["stored_bytes"] == sum(info.stored_size for info in stores.infos(filled))
    assert {host: figures["pages"] for host, figures in stats["hosts"].items()} == {
        "a.test": 3,
        "b.test:8443": 1,
    }
    assert stats["statuses"]["404"]["expired"] == 1
    assert sorted(row["url"] for row in project.run("cache", "ls", "--json").json) == stores.urls(
        filled
    )
    assert project.run("cache", "show", f"{A}/fresh", "--json").json["text"] == "<p>fresh</p>"


def test_tables_for_people(project, filled):
    assert ["total", "4", "2", "2", "51", "B"] in [
        line.split()[:6] for line in project.run("cache", "stats").out.splitlines()
    ]
    assert project.run("cache", "ls", "--status", 404).out.split()[5:] == [
        "404",
        "expired",
        "83",
        "min",
        "17",
        "B",
        f"{A}/gone",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--host B.test", [f"{B}/"]),
        ("--host b.test:1 --host nowhere", []),
        ("--url /(old|fresh)$ --fresh", [f"{A}/fresh"]),
        ("--status 4xx", [f"{A}/gone"]),
        ("--older-than 2h", [f"{A}/old"]),
        ("--expired --newer-than 2h", [f"{A}/gone"]),
    ],
)
def test_filters(project, filled, options, expected):
    assert [
        row["url"] for row in project.run("cache", "ls", "--json", *options.split()).json
    ] == expected


@pytest.mark.parametrize("options", ["--url (", "--older-than soon", "--status ok", "--hots x"])
def test_a_bad_filter_is_named_and_deletes_nothing(project, filled, options):
    result = project.run("cache", "rm", *options.split())
    assert (result.code, options.split()[0] in result.err.splitlines()[-1]) == (2, True)
    assert len(stores.urls(filled)) == 4


def test_show_is_decoded_and_safe_for_a_terminal(project, filled):
    body = "<meta charset=gb2312>囧\x1b]0;title\x07".encode("gbk")
    stores.put(filled, stores.entry(f"{A}/", body, headers=[("X-Odd", "\x1b[2J\x9b")]))
    shown = project.run("cache", "show", f"{A}/").out
    assert "囧\\x1b]0;title\\x07" in shown and "X-Odd: \\x1b[2J\\x9b" in shown
    assert project.run("cache", "show", f"{A}/", "--raw").raw == body
    missing = project.run("cache", "show", f"{A}/nowhere")
    assert (missing.code, "is not in the cache" in missing.err) == (1, True)


@pytest.mark.parametrize(
    ("path", "settings", "action", "rule"),
    [
        ("/fresh", {}, "hit", "HTTPCACHE_EXPIRATION_SECS"),
        ("/old", {}, "revalidate", "HTTPCACHE_EXPIRATION_SECS"),
        ("/new", {}, "miss", "not stored"),
        ("/old", {"HTTPCACHE_EXPIRATION_PATTERNS": {"/old": 0}}, "hit", "PATTERNS['/old']"),
        ("/old", {"HTTPCACHE_IGNORE_MISSING": True}, "hit", "HTTPCACHE_IGNORE_MISSING"),
        ("/fresh", {"HTTPCACHE_REFRESH": True}, "miss", "HTTPCACHE_REFRESH"),
        (
            "/fresh",
            {"HTTPCACHE_POLICY": "scrapy.extensions.httpcache.RFC2616Policy"},
            "miss",
            "POLICY",
        ),
    ],
)
def test_explain(project, filled, path, settings, action, rule):
    result = project.run("cache", "explain", A + path, "--json", **settings).json
    assert (result["action"], rule in result["rule"]) == (action, True)


def test_explain_knows_the_spiders_own_expiry(project):
    project.crawl("movies")
    stores.age_by(f"sqlite:///{project.cache_file}", 5000)
    result = project.run("cache", "explain", "http://practice.invalid/html/gndy/dyzz/index.html")
    assert result.out.startswith("revalidation") and "fresh for 60 min" in result.out


def test_explain_builds_the_key_as_a_crawl_does(project, site):
    site.default = "page"
    project.settings["DEFAULT_REQUEST_HEADERS"] = {"Cookie": "a=1", "Authorization": "x"}
    Probe(project, site)("/")
    assert project.run("cache", "explain", site.url + "/", "--json").json["action"] == "hit"


def test_the_commands_work_in_any_project_with_the_add_on(probe, site):
    probe("/")
    assert probe.project.run("cache", "stats", "--json").json["pages"] == 1
    assert "verify" in probe.project.run("cache", "--help").out
    assert "--older-than" in probe.project.run("cache", "rm", "--help").out


def test_a_closed_pipe_is_no_error(project, filled):
    run = project.start("cache", "ls", popen={"stdout": subprocess.PIPE})
    run.process.stdout.close()
    result = run.wait()
    assert (result.code, result.err) == (0, "")


def test_explain_needs_no_other_spiders_code(probe, site):
    probe("/")
    probe.project.write("local/broken.py", "oops(")
    modules = "local.spiders,local.broken"
    assert probe.project.run("cache", "explain", f"{site.url}/", SPIDER_MODULES=modules).code == 0
