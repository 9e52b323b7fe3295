"""Ends work that may mishandle a cancellation.

On Python 3.11, `asyncio.wait_for` drops a cancellation that arrives just as the wait is over.
MongoDB's driver calls it in loops, so one cancellation is not sure to end an operation. One that
arrives a moment later can make the driver release a lock too early, which raises `RuntimeError`.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_AGAIN_SECS = 0.25


def cancel_firmly(task: asyncio.Task[Any]) -> None:
    """Cancel a task, again and again until it has ended."""
    if task.cancel():
        task.get_loop().call_later(_AGAIN_SECS, cancel_firmly, task)


@contextmanager
def interruptible() -> Iterator[Callable[[], None]]:
    """Give a function for a callback to call, which makes the block raise `TimeoutError`."""
    task, sent, is_inside = asyncio.current_task(), 0, True
    assert task
    earlier = task.cancelling()

    def interrupt() -> None:
        nonlocal sent
        if is_inside:
            sent += 1
            task.cancel()
            task.get_loop().call_later(_AGAIN_SECS, interrupt)

    try:
        yield interrupt
    except (asyncio.CancelledError, RuntimeError):
        if task.cancelling() - sent > earlier:  # Somebody else has cancelled the task.
            raise asyncio.CancelledError from None
        if sent:
            raise TimeoutError from None
        raise
    finally:
        is_inside = False
        for _ in range(sent):
            task.uncancel()
