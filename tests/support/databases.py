"""Reads what a crawl has stored in a database."""

import json
from urllib.parse import urlsplit

import pymongo
import pymysql


def mysql_query(url, sql):
    parts = urlsplit(url)
    options = {"host": "127.0.0.1", "port": parts.port, "user": "root", "database": parts.path[1:]}
    with pymysql.connect(**options, autocommit=True) as db:
        cursor = db.cursor(pymysql.cursors.DictCursor)
        cursor.execute(sql)
        return list(cursor.fetchall())


def mysql_rows(url, table):
    def native(value):
        return json.loads(value) if isinstance(value, str) and value[:1] in ("[", "{") else value

    rows = mysql_query(url, f"SELECT * FROM `{table}`")
    return [
        {name: native(value) for name, value in row.items() if name not in ("_key", "_last_seen")}
        for row in rows
    ]


def stored_rows(url, table):
    if url.startswith("mysql"):
        return mysql_rows(url, table)
    with pymongo.MongoClient(url) as client:
        return list(client.get_database()[table].find({}, {"_id": False, "_last_seen": False}))
