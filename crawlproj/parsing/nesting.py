"""The limit on nesting that keeps HTML parsing linear.

Both frostwork and libxml2 search all open elements for each stray end tag, so a few megabytes of
unclosed tags would hold a crawl up for an hour.
"""

from functools import lru_cache

from lxml import etree  # type: ignore[import-untyped, unused-ignore]

MAX_DEPTH = 4096


class DepthGauge:
    """A target for lxml's parser that follows the depth, and refuses to go past the limit."""

    def __init__(self) -> None:
        self.depth = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ValueError(f"the page nests elements deeper than the limit of {MAX_DEPTH}")

    def end(self, tag: str) -> None:
        self.depth -= 1

    def close(self) -> None:
        """lxml requires this of every target."""


def walk(html: str, target: DepthGauge) -> None:
    """Send the elements and text of a page to `target`, without building a tree."""
    parser = etree.HTMLParser(target=target, encoding="utf-8", huge_tree=True)
    data = html.encode()
    # Fed in pieces, because lxml reports the target's error only at the end of a piece.
    for start in range(0, len(data) + 1, 65_536):
        parser.feed(data[start : start + 65_536])
    parser.close()


def check_depth(body: bytes, encoding: str) -> None:
    """Raise ValueError if the page is nested too deeply."""
    # Most pages have too few start tags to reach the limit, and are spared the second parse.
    tags = body.count(b"<")
    if tags > MAX_DEPTH and tags - body.count(b"</") > MAX_DEPTH:
        _measure(body.decode(encoding, "replace"))


@lru_cache(1)  # A page's parser and its link finder both ask.
def _measure(html: str) -> None:
    walk(html, DepthGauge())
