"""Thousands of hosts on loopback, served by one process of their own."""

import asyncio
import json
import resource
import subprocess
import sys
from contextlib import contextmanager, suppress

from tests.support.project import ROOT
from tests.support.services import free_port

_ANSWER = "HTTP/1.1 {}\r\nContent-Type: text/html\r\nContent-Length: 16\r\n\r\n<title>t</title>"
_STATUSES = {"healthy": "200 OK", "banning": "403 No", "pausing": "429 Wait\r\nRetry-After: 500"}


@contextmanager
def many_hosts(**counts):
    """The URLs of each kind: healthy, banning, pausing, silent and dead."""
    command = [sys.executable, "-m", __name__, json.dumps(counts)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())
        finally:
            server.kill()


async def _serve(counts):
    port, urls, servers = free_port(), {}, []
    for block, (kind, number) in enumerate(counts.items(), 10):

        async def answer(reader, writer, kind=kind):
            with suppress(OSError, EOFError):
                while head := await reader.readuntil(b"\r\n\r\n"):
                    if kind != "silent":
                        status = "200 OK" if b"/robots.txt" in head else _STATUSES[kind]
                        writer.write(_ANSWER.format(status).encode())
            writer.close()

        hosts = [f"127.{block}.{n // 250}.{n % 250 + 1}" for n in range(number)]
        urls[kind] = [f"http://{host}:{port}/" for host in hosts]
        if kind != "dead":
            servers.append(await asyncio.start_server(answer, hosts, port))
    print(json.dumps(urls), flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(_serve(json.loads(sys.argv[1])))
