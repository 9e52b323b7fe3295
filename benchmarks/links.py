"""Compare our link extraction with Scrapy's LinkExtractor, in speed and in the links found.

Run it from the top of the project as `python -m benchmarks.links FOLDER`. The folder holds
.html files, or gzipped pages and a urls.json that maps each file's name to its address.
"""

import argparse
import gzip
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from scrapy.http import HtmlResponse
from scrapy.linkextractors import LinkExtractor

from crawlproj.parsing.links import extract_links

EXTRACTOR = LinkExtractor()


class Page(NamedTuple):
    body: bytes
    url: str
    encoding: str


def load(folder: Path) -> list[Page]:
    if (listing := folder / "urls.json").exists():
        urls = json.loads(listing.read_text("utf-8"))
        bodies = {url: gzip.decompress((folder / name).read_bytes()) for name, url in urls.items()}
    else:
        bodies = {
            f"https://bench.invalid/{quote(path.relative_to(folder).as_posix())}": path.read_bytes()
            for path in sorted(folder.rglob("*.html"))
        }
    return [Page(body, url, HtmlResponse(url, body=body).encoding) for url, body in bodies.items()]


def ours(page: Page) -> list[str]:
    return extract_links(page.body, page.url, page.encoding)


def scrapys(page: Page) -> list[str]:
    # A new response each time, because a response keeps its parsed tree.
    response = HtmlResponse(page.url, body=page.body, encoding=page.encoding)
    return [link.url for link in EXTRACTOR.extract_links(response)]


def milliseconds_a_page(extract: Callable[[Page], list[str]], pages: list[Page]) -> float:
    started = time.process_time()
    for page in pages:
        extract(page)
    return (time.process_time() - started) * 1000 / len(pages)


def differences(page: Page) -> list[str]:
    found = ours(page)
    expected = list(dict.fromkeys(link.partition("#")[0] for link in scrapys(page)))
    lines = [f"only Scrapy: {link}" for link in expected if link not in found]
    lines += [f"only ours:   {link}" for link in found if link not in expected]
    return lines or ([] if found == expected else ["the same links in another order"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5, help="the median of these is shown")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    try:
        pages = load(options.folder)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read the pages: {error}")
    if not pages:
        parser.error(f"{options.folder} holds no pages")

    different = {page.url: lines for page in pages if (lines := differences(page))}
    for url, lines in different.items():
        print(url, *lines, sep="\n    ")
    links = sum(len(ours(page)) for page in pages)
    print(f"{len(pages)} pages, {links} links; fragments aside, {len(different)} pages differ")

    # The two take turns, so that a busy moment on the machine slows both.
    rounds = [
        (milliseconds_a_page(scrapys, pages), milliseconds_a_page(ours, pages))
        for _ in range(options.rounds)
    ]
    slow, fast = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"Scrapy {slow:.2f} ms a page, ours {fast:.2f} ms: {slow / fast:.1f} times as fast")


if __name__ == "__main__":
    main()
