"""Serves a folder of HTML on loopback, and prints its address.

After a request for /day/N, every page carries that day's token, and one title in 50 is that day's.
"""

import asyncio
import hashlib
import mimetypes
import socket
import sys
import zlib
from pathlib import Path

from aiohttp import web


async def serve(folder: Path) -> None:
    files = {
        f"/{path.relative_to(folder).as_posix()}": path
        for path in folder.rglob("*")
        if path.is_file()
    }
    day = 0

    async def answer(request: web.BaseRequest) -> web.Response:
        nonlocal day
        if request.path.startswith("/day/"):
            day = int(request.path.removeprefix("/day/"))
            return web.Response()
        name = request.path + "index.html" * request.path.endswith("/")
        if name not in files:
            return web.Response(status=404)
        body, kind = files[name].read_bytes(), mimetypes.guess_type(name)[0]
        if day and kind == "text/html":
            body = _on_day(body, name, day)
        return web.Response(body=body, content_type=kind or "application/octet-stream")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = await asyncio.get_running_loop().create_server(web.Server(answer), sock=listener)
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/index.html", flush=True)
        await server.serve_forever()


def _on_day(body: bytes, name: str, day: int) -> bytes:
    if zlib.crc32(name.encode()) % 50 == day % 50:
        body = body.replace(b"</title>", b" (day %d)</title>" % day, 1)
    return body + f"<!-- {hashlib.sha256(f'{name} {day}'.encode()).hexdigest()} -->".encode()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1])))
