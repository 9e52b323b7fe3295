"""The crawls that the release of format version 1 made for `v1-crawl/`, and a way to load them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pymongo
import pymysql
from bson import json_util

from tests.support.databases import mysql_query
from tests.support.site import Reply, country_routes, redirect

SAMPLES = Path(__file__).parent / "v1-crawl"
ORIGIN = "http://a.test"
REQUESTS = [
    "/plain",
    "/moved",
    "/gone",
    {"url": "/german", "headers": {"Accept-Language": "de"}},
    {"url": "/varied", "headers": {"X-Shop": "north"}},
    {"url": "/proxied", "meta": {"depth_of_shelf": 2}},
    {"url": "/mine", "meta": {"cookiejar": 1}},
    {"url": "/mine", "meta": {"cookiejar": 2}},
    {"url": "/mine", "meta": {"cache_identity": "third"}},
    {"url": "/mine", "cookies": {"user": "fourth"}},
    {"url": "/mine", "headers": {"Authorization": "Basic ZmlmdGg6eA=="}},
    {"url": "/search", "method": "POST", "body": "b=2&a=1"},
    {"url": "/search", "method": "POST", "body": '{"b": 2, "a": 1}'},
]


def serve(site, project, day=1):
    """Make `site` the proxy through which `project` reaches ORIGIN, whatever its port."""
    project.environment["http_proxy"] = site.url
    template = "".join(f"<li>Shelf {n * 7919 % 1000} of the shop</li>" for n in range(200))

    def page(hit):
        headers = {"Vary": "X-Shop"} if "varied" in hit.path else {}
        return Reply(
            f"<html>{template}<p>day {day}, answer {site.log.index(hit) + 1}</p>", headers=headers
        )

    routes = country_routes(40) | {"/moved": redirect("/there", 301), "/gone": Reply("no", 404)}
    site.routes = {ORIGIN + path: reply for path, reply in routes.items()}
    site.routes[f"{ORIGIN}/robots.txt"], site.default = "", page


def load(url, samples=SAMPLES):
    """Put the released cache into the empty place that `url` names."""
    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        shutil.copy(samples / "cache.sqlite", parts.path[1:])
    elif parts.scheme == "file":
        shutil.copytree(samples / "pages", parts.path[1:])
    elif parts.scheme == "mongodb":
        with pymongo.MongoClient(url) as client:
            for name, documents in json_util.loads((samples / "mongodb.json").read_text()).items():
                client.get_database()[name].insert_many(documents)
    else:
        with pymysql.connect(host=parts.hostname, port=parts.port, user="root") as db:
            cursor, name = db.cursor(), parts.path[1:]
            dump = json.loads((samples / "mysql.json").read_text())
            for statement in (f"CREATE DATABASE {name}", f"USE {name}", *dump, "COMMIT"):
                cursor.execute(statement)


def set_version(url, number):
    parts, sql = urlsplit(url), f"UPDATE crawlproj_format SET version = {number}"
    if parts.scheme == "sqlite":
        with closing(sqlite3.connect(parts.path[1:], isolation_level=None)) as db:
            db.execute(sql)
    elif parts.scheme == "file":
        Path(parts.path[1:], ".crawlproj/format").write_text(f"{number}\n")
    elif parts.scheme == "mongodb":
        with pymongo.MongoClient(url) as client:
            client.get_database().crawlproj_format.update_one({}, {"$set": {"version": number}})
    else:
        mysql_query(url, sql)
