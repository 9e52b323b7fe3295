"""The clock of a replay. The spider reads the time of the run, and outputs read the real time.

time-machine makes Python's clocks ask one object for the time. Its own gives every caller the same
answer, so ours takes its place, and answers by who asks. The monotonic clock is left alone.
"""

import logging
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

_NANOSECONDS = 1_000_000_000
_task_offset: ContextVar[int | None] = ContextVar("task_offset", default=None)


class _Clock:
    def __init__(self, real_ns: Callable[[], int]) -> None:
        self.real_ns, self.offset = real_ns, 0
        self.stands_still = False  # Then an offset is the time itself.

    def time_ns(self) -> int:
        if threading.current_thread() is not threading.main_thread():  # Uploads run in threads.
            return self.real_ns()
        own = _task_offset.get()
        if _on_reading and own != 0:
            _on_reading()
        offset = self.offset if own is None else own
        if not self.stands_still:
            return self.real_ns() + offset
        # Twisted's timers would never fall due.
        is_twisted = str(sys._getframe(1).f_globals.get("__name__")).startswith("twisted.")
        return self.real_ns() if is_twisted or not offset else offset

    def offset_to(self, moment: float) -> int:
        return round(moment * _NANOSECONDS) - (0 if self.stands_still else self.real_ns())


_clock: _Clock | None = None
_on_reading: Callable[[], None] | None = None


def set_back(moment: float, *, stands_still: bool = False) -> None:
    """From here on the process's clock ticks from `moment`. Only a command may do that."""
    global _clock
    if not _clock:
        import time_machine

        time_machine.travel(moment).start()
        _clock = _Clock(time_machine.escape_hatch.time.time_ns)
        time_machine.traveller_stack[-1] = _clock  # type: ignore[call-overload]
        logging.setLogRecordFactory(partial(_make_record, logging.getLogRecordFactory()))
    _clock.stands_still = stands_still
    _clock.offset = _clock.offset_to(moment)


def is_set_back() -> bool:
    return _clock is not None


def tell_of_readings(listener: Callable[[], None] | None) -> None:
    """Once the clock is set back, each reading outside of `present` calls `listener`."""
    global _on_reading
    _on_reading = listener


def set_for_task(moment: float) -> None:
    """If the clock is set back, the running task and those that it starts tick from `moment`."""
    if _clock:
        _task_offset.set(_clock.offset_to(moment))


@contextmanager
def present() -> Iterator[None]:
    """The block, and the tasks that it starts, read the real time."""
    token = _task_offset.set(0)
    try:
        yield
    finally:
        _task_offset.reset(token)


async def in_the_present(call: Callable[..., Awaitable[Any]], *args: Any) -> Any:
    """As in `present`, whose generator would be a tenth of a pipeline's time."""
    token = _task_offset.set(0)
    try:
        return await call(*args)
    finally:
        _task_offset.reset(token)


def _make_record(make: Callable[..., logging.LogRecord], *args: Any, **kwargs: Any) -> Any:
    with present():
        return make(*args, **kwargs)


def real_time() -> float:
    return _clock.real_ns() / _NANOSECONDS if _clock else time.time()
