"""A scriptable HTTP server on loopback, which logs what it is asked."""

import socket
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise


@dataclass
class Reply:
    body: bytes | str = "<html><title>ok</title></html>"
    status: int = 200
    headers: dict | list = field(default_factory=dict)
    delay: float = 0
    cut: bool = False  # Close the connection halfway through the body.


@dataclass
class Hit:
    time: float
    method: str
    path: str
    headers: object
    body: bytes
    status: int = 0
    number: int = 0  # Its place in the log, from 1.


class Site:
    """`routes` maps a path to a reply, a body, a function of the request, or a list of those.

    A list is used up in order, and its last element stays.
    """

    def __init__(self, host="127.0.0.1", routes=None):
        self.routes = routes or {}
        self.default = Reply("gone", 404)
        self.log = []
        self._lock = threading.Lock()
        self._server = (_Server6 if ":" in host else _Server)((host, 0), _Handler)
        host = f"[{host}]" if ":" in host else host
        self._server.site = self
        self.url = f"http://{host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self):
        """Refuses connections, but keeps the port, or another test's site could answer there."""
        self.close()
        self._server.socket = socket.socket(self._server.address_family)
        self._server.server_bind()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def paths(self):
        """The pages asked for, robots.txt aside."""
        return [hit.path for hit in self.log if hit.path != "/robots.txt"]

    def hits(self, path):
        return [hit for hit in self.log if hit.path == path]

    def gaps(self):
        return [later - earlier for earlier, later in pairwise(sorted(h.time for h in self.log))]

    def answer(self, hit):
        with self._lock:
            self.log.append(hit)
            hit.number = len(self.log)
            reply = self.routes.get(hit.path, self.default)
            if isinstance(reply, list):
                reply = reply.pop(0) if len(reply) > 1 else reply[0]
        reply = reply(hit) if callable(reply) else reply
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        hit.status = reply.status
        return reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # Crawlers get killed in mid-request.
            super().handle_error(request, client_address)


class _Server6(_Server):
    address_family = socket.AF_INET6


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.site.answer(
            Hit(time.time(), self.command, self.path, self.headers, sent)
        )
        time.sleep(reply.delay)
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        headers = list(reply.headers.items() if isinstance(reply.headers, dict) else reply.headers)
        if all(name != "Content-Type" for name, _ in headers):
            headers.append(("Content-Type", "text/html; charset=utf-8"))
        self.send_response_only(reply.status)
        for name, value in headers:
            self.send_header(name, value)
        if not isinstance(body, bytes):  # An iterator, which may never end.
            self.end_headers()
            self.close_connection = True
            for piece in body:
                self.wfile.write(piece)
            return
        body = b"" if reply.status == 304 else body
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if reply.cut else body)
        self.close_connection = reply.cut

    do_POST = do_PUT = do_DELETE = do_HEAD = do_GET

    def log_message(self, *args):
        pass


def links(*paths):
    return "<html><body>" + "".join(f'<a href="{path}">link</a>' for path in paths)


def redirect(to, status=302, **headers):
    return Reply(
        "", status, {"Location": to, **{k.replace("_", "-"): v for k, v in headers.items()}}
    )


def country(iso, **cells):
    cells = {"iso": iso, "country": f"Land of {iso}", "population": "1,000"} | cells
    rows = "".join(
        f'<tr id="places_{name}__row"><td class="w2p_fw">{text}</td></tr>'
        for name, text in cells.items()
    )
    return f"<html><head><title>{iso}</title></head><body><table>{rows}</table></body></html>"


def country_routes(number, delay=0):
    """An index at / that links to `number` countries, whose codes are C0, C1 and so on."""
    views = {f"/view/{n}": Reply(country(f"C{n}"), delay=delay) for n in range(number)}
    return {"/": links(*views), **views}


def codes(number):
    return sorted(f"C{n}" for n in range(number))


def with_etag(body):
    return lambda hit: Reply(
        body, 304 if hit.headers["If-None-Match"] == '"v1"' else 200, {"ETag": '"v1"'}
    )


def sitemap(entries, root="urlset"):
    """`entries` maps each address to its lastmod, or to None."""
    tag = "url" if root == "urlset" else "sitemap"
    body = "".join(
        f"<{tag}><loc>{url}</loc>{f'<lastmod>{when}</lastmod>' if when else ''}</{tag}>"
        for url, when in entries.items()
    )
    space = "http://www.sitemaps.org/schemas/sitemap/0.9"
    return f'<?xml version="1.0"?>\n<{root} xmlns="{space}">{body}</{root}>'
