"""The same crawls with httpx, hishel and parsel: `python -m MODULE site|countries URL`.

It has no robots.txt, retries, cookies of its own, history or record, and writes plain.csv.
"""

import asyncio
import csv
import re
import sys
from urllib.parse import urldefrag, urljoin

from hishel.httpx import AsyncCacheClient
from parsel import Selector

NAMES = (
    "area population iso country capital continent tld currency_code currency_name phone "
    "postal_code_format postal_code_regex languages neighbours"
)
CELLS = {name: f"tr#places_{name}__row > td.w2p_fw ::text" for name in NAMES.split()}
WANTED = {"site": r"\.html$", "countries": r"^(?!.*/user/).*/(index|view)/"}
_AT_ONCE = 8


async def crawl(kind: str, start: str) -> list[dict[str, str]]:
    rows, seen, origin = [], {start}, urljoin(start, "/")
    queue: asyncio.Queue[str] = asyncio.Queue()
    queue.put_nowait(start)

    async def visit(client: AsyncCacheClient, url: str) -> None:
        response = await client.get(url)
        page = Selector(response.text, type="html")
        if kind == "countries" and "/view/" in url:
            rows.append({name: "".join(page.css(query).getall()) for name, query in CELLS.items()})
            return
        if kind == "site" and response.is_success:
            rows.append({"url": url, "title": " ".join(page.css("title::text").get("").split())})
        for href in page.css("a::attr(href)").getall():
            link = urldefrag(urljoin(url, href)).url
            if link not in seen and link.startswith(origin) and re.search(WANTED[kind], link):
                seen.add(link)
                queue.put_nowait(link)

    async def work(client: AsyncCacheClient) -> None:
        while True:
            await visit(client, await queue.get())
            queue.task_done()

    client = AsyncCacheClient(trust_env=False, follow_redirects=True)
    async with client, asyncio.TaskGroup() as group:
        workers = [group.create_task(work(client)) for _ in range(_AT_ONCE)]
        await queue.join()
        for worker in workers:
            worker.cancel()
    return rows


if __name__ == "__main__":
    found = asyncio.run(crawl(*sys.argv[1:]))
    with open("plain.csv", "w", encoding="utf-8", newline="") as file:  # noqa: PTH123
        writer = csv.DictWriter(file, list(found[0]))
        writer.writeheader()
        writer.writerows(found)
