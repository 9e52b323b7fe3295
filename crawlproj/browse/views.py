"""Makes one view, and sends it in pieces as its slow parts get done."""

import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

from crawlproj.browse.pool import Piece
from crawlproj.browse.screens import SCREENS
from crawlproj.browse.templating import TEMPLATES
from crawlproj.browse.visit import Download, NotFound, Project, Visit
from crawlproj.cache.errors import CacheDamaged, CacheError
from crawlproj.utils.errors import SetupError
from crawlproj.utils.text import describe

logger = logging.getLogger(__name__)
_PROGRESS_SECS = 0.2


class _Output:
    def __init__(self, send: Callable[[Piece], None]) -> None:
        self.status, self.has_begun, self.download = 200, False, ""
        self._send, self._entries, self._sent = send, 0, time.monotonic()
        self._texts: list[str] = []

    def write(self, text: str) -> None:
        self._texts.append(text)
        self.has_begun = True

    def flush(self, *, is_last: bool = False) -> None:
        text = "".join(self._texts)
        self._send(Piece(self.status, text, self._entries, is_last, self.download))
        self._texts, self._sent = [], time.monotonic()

    def note_progress(self, entries: int) -> None:
        self._entries = entries
        if time.monotonic() - self._sent > _PROGRESS_SECS:
            self.flush()


async def make_view(project: Project, path: str, query: str, send: Callable[[Piece], None]) -> None:
    """What goes wrong becomes a message, below whatever has been shown by then."""
    output, stack = _Output(send), AsyncExitStack()
    visit = Visit(project, path, query, stack, output.note_progress)

    def flush() -> str:
        output.flush()
        return ""

    async def show(template: str, values: dict[str, object]) -> None:
        pieces = TEMPLATES.get_template(template).generate_async(values, visit=visit, flush=flush)
        async for text in pieces:
            output.write(text)

    try:
        async with stack:
            if visit.screen not in SCREENS:
                raise NotFound("There is no such view.")
            screen = await SCREENS[visit.screen](visit)
            if isinstance(screen, Download):
                output.download = str(screen.path)
            else:
                await show(*screen)
    except Exception as error:
        output.status, message = _explained(error)
        is_bare = output.has_begun or visit.screen == "frame"
        values = {"message": message, "status": output.status}
        await show("ending.html" if is_bare else "message.html", values)
    output.flush(is_last=True)


def _explained(error: Exception) -> tuple[int, str]:
    match error:
        case NotFound():
            return 404, str(error)
        case SetupError():
            return 400, str(error)
        case CacheDamaged():
            return 422, f"The cache is damaged: {error}. Run: scrapy cache verify --repair"
        case CacheError():
            return 503, str(error)
    logger.error("A view failed", exc_info=error)
    return 500, f"This is a fault in crawlproj. The terminal has its details. {describe(error)}"
