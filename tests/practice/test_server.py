import json
import socket
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest

from crawlproj.practice import HOST
from crawlproj.practice.server import PracticeServer


@pytest.fixture
def server(tmp_path):
    with PracticeServer(log=tmp_path / "log.jsonl") as running:
        yield running


def connect(server):
    return closing(HTTPConnection("127.0.0.1", server.port, timeout=10))


def ask(connection, path="/", method="GET", headers=None):
    connection.request(method, path, headers=headers or {})
    response = connection.getresponse()
    return response.status, response.headers, response.read()


def test_get_head_and_304_share_one_connection_and_are_logged(server):
    with connect(server) as connection:
        status, headers, body = ask(connection)
        first_socket = connection.sock
        assert (status, headers["Content-Type"]) == (200, "text/html; charset=utf-8")
        _, head, nothing = ask(connection, method="HEAD")
        assert (head["Content-Length"], nothing) == (str(len(body)), b"")
        assert ask(connection, headers={"If-None-Match": headers["ETag"]})[::2] == (304, b"")
        assert ask(connection, headers={"If-None-Match": '"other"'})[::2] == (200, body)
        assert ask(connection, "/missing?a=1")[0] == 404
        assert connection.sock is first_socket
    entries = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert [entry["status"] for entry in entries] == [200, 200, 304, 200, 404]
    assert entries[-1] == {"time": entries[-1]["time"], "path": "/missing?a=1", "status": 404}


def test_pages_depend_on_neither_port_nor_host(server):
    with PracticeServer() as other, connect(server) as one, connect(other) as two:
        assert other.url == f"http://127.0.0.1:{other.port}/" != server.url
        assert ask(one)[2] == ask(two, headers={"Host": HOST})[2] == ask(two, f"http://{HOST}/")[2]


def test_serves_the_last_of_many_countries():
    with PracticeServer(countries=100_000) as server, connect(server) as connection:
        assert ask(connection, "/places/default/view/Last-100000")[0] == 200
        assert ask(connection, "/places/default/view/Last-100001")[0] == 404


def test_latency_holds_the_reply_back():
    with PracticeServer(latency=0.05) as server, connect(server) as connection:
        started = time.monotonic()
        ask(connection)
        assert time.monotonic() - started > 0.03


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"nonsense\r\n\r\n", b"400"),
        (b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", b"405"),
        (b"GET / HTTP/1.0\r\n\r\n", b"200"),
        (b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n", b"200"),
    ],
)
def test_answers_and_closes(server, request_bytes, status):
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as client:
        client.sendall(request_bytes)
        with client.makefile("rb") as reply:
            assert reply.read().split()[1] == status


def test_stop_closes_connections_quietly_and_frees_the_port(server, caplog):
    with connect(server) as connection:
        ask(connection)
        server.stop()
        assert connection.sock.recv(1) == b""
    assert not caplog.records
    with PracticeServer(port=server.port) as again, connect(again) as connection:
        assert ask(connection)[0] == 200


def test_a_taken_port_is_an_os_error(server):
    with pytest.raises(OSError, match=str(server.port)):
        PracticeServer(port=server.port).start()


def test_cannot_be_started_twice(server):
    with pytest.raises(RuntimeError, match="already running"):
        server.start()


@pytest.mark.parametrize(
    ("name", "value"),
    [("port", -1), ("port", 65536), ("countries", 0), ("latency", -1), ("latency", float("nan"))],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} .* not {value}"):
        PracticeServer(**{name: value})
