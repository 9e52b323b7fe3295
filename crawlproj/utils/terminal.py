"""Talks to the user on standard error, apart from the log."""

import logging
import shutil
import sys
from typing import TYPE_CHECKING, Never

from crawlproj.utils.text import printable, redact
from crawlproj.utils.workers import this_worker

if TYPE_CHECKING:
    from tqdm import tqdm


def say(message: str) -> None:
    """Tell the user something that is no warning, and that a quiet log level must not hide."""
    if (worker := this_worker()) and not worker.speaks:
        return
    # Over any line of progress. Windows' older console would print an escape code as it is.
    clear_line = f"\r{' ' * (shutil.get_terminal_size().columns - 1)}\r"
    clear_line = clear_line if sys.stderr.isatty() else ""
    print(clear_line + printable(redact(message), keep="\n"), file=sys.stderr, flush=True)


class StatusLine:
    """A line of progress that is redrawn in place. It shows only on a terminal."""

    def __init__(self) -> None:
        self.is_visible = sys.stderr.isatty()
        self._bar: tqdm[Never] | None = None

    def show(self, text: str) -> None:
        if not self.is_visible:
            return
        if self._bar is None:
            from tqdm import tqdm

            width, height = shutil.get_terminal_size()
            self._bar = tqdm(
                desc=text,
                bar_format="{desc}",
                leave=False,
                miniters=0,
                ncols=width - 1,
                nrows=height,
            )
            for handler in logging.root.handlers:
                handler.addFilter(self)
        self._bar.set_description_str(text, refresh=False)
        self._bar.update(0)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def filter(self, record: logging.LogRecord) -> bool:
        """Make way for a log line."""
        self.clear()
        return True
