"""A line on the terminal that is redrawn in place."""

import logging
import shutil
import sys
import time

_REDRAW_SECS = 0.1


class StatusLine:
    """Does nothing unless standard error is a terminal."""

    def __init__(self) -> None:
        self.is_visible = sys.stderr.isatty()
        self._drawn = 0.0

    def show(self, text: str) -> None:
        if self.is_visible and time.monotonic() - self._drawn >= _REDRAW_SECS:
            self._drawn = time.monotonic()
            for handler in logging.root.handlers:
                handler.addFilter(self)
            # The cursor goes back to the start, so that another process's output overwrites it.
            self._write(text[: shutil.get_terminal_size().columns - 1] + "\x1b[K\r")

    def clear(self) -> None:
        if self._drawn:
            self._drawn = 0
            self._write("\x1b[K")

    def filter(self, record: logging.LogRecord) -> bool:
        """Make way for a log line."""
        self.clear()
        return True

    @staticmethod
    def _write(text: str) -> None:
        print("\r" + text, end="", file=sys.stderr, flush=True)
