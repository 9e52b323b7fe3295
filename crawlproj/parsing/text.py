"""Turn a page into the lines of text that a browser would show."""

import re

from crawlproj.parsing.nesting import DepthGauge, walk

_BREAKING = re.compile(
    "address|article|aside|blockquote|body|br|center|d[dlt]|div|figcaption|figure|footer|form"
    "|h[1-6r]|header|li|main|nav|[ou]l|p|pre|section|table|tr"
)
_HIDDEN = {"script", "style", "title", "template", "textarea", "noscript", "iframe", "select"}
_PLAYER_LINK = re.compile(r"\s*(?!https?:)([a-z0-9]+://|magnet:)", re.IGNORECASE)
_PLAYER = re.compile(r"\bplay(er)?[-_]?list\b", re.IGNORECASE)
_INVISIBLE = re.compile("[\u200b-\u200d\u2060\ufeff]")

# Wrapping the source between two Chinese characters is not meant as a space.
_WIDE = "[·\u3001-\u9fff\uff01-\uff60]"
_WRAP = re.compile(rf"(?<={_WIDE})[ \t\r]*+\n[ \t\r\n]*+(?={_WIDE})")


class _Lines(DepthGauge):
    def __init__(self, container_id: str) -> None:
        super().__init__()
        self.container_id = container_id
        self.lines: list[str] = []
        self.pieces: list[str] = []
        self.hidden = 0
        self.container_depth: int | None = None
        self.done = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        super().start(tag, attributes)
        if self.container_depth is None and attributes.get("id", "").lower() == self.container_id:
            self.container_depth = self.depth
            self.lines, self.pieces = [], []
        self.hidden += tag in _HIDDEN
        self._separate(tag)
        if _PLAYER_LINK.match(attributes.get("href", "")) or _PLAYER.search(
            attributes.get("class", "")
        ):
            self.data(" :// ")  # Whatever its text says, it reads as the link that it is.

    def end(self, tag: str) -> None:
        self.hidden -= tag in _HIDDEN
        self._separate(tag)
        self.done |= self.depth == self.container_depth
        super().end(tag)

    def data(self, text: str) -> None:
        if not (self.hidden or self.done):
            self.pieces.append(text)

    def close(self) -> None:
        self._end_line()

    def _separate(self, tag: str) -> None:
        if _BREAKING.fullmatch(tag):
            self._end_line()
        elif tag in ("td", "th"):
            self.data(" ")

    def _end_line(self) -> None:
        text = _INVISIBLE.sub("", "".join(self.pieces))
        self.pieces.clear()
        if "\n" in text:
            text = _WRAP.sub("", text)
        if line := " ".join(text.split()):
            self.lines.append(line)


def visible_lines(html: str, container_id: str) -> tuple[list[str], bool]:
    """The lines in the element with this lower-case id and True, or else all lines and False.

    Every run of white space, U+3000 and NBSP included, becomes one space. No line is blank.
    """
    target = _Lines(container_id)
    walk(html, target)
    return target.lines, target.container_depth is not None
