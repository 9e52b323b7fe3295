"""Reads the ages and the moments that people type. A wrong one raises ValueError with the cause."""

import math
import re
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day

from crawlproj.utils.clock import real_time

_UNIX_TIME = re.compile(r"(?<!\d)(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?!\d)", re.ASCII)
_MARGIN_SECS = 60  # A spider's module reads the clock before its run begins.

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{8}")
# Python can't give the local time of the calendar's first and last days.
_EARLIEST = datetime(1, 1, 4, tzinfo=UTC).timestamp()
_LATEST = datetime(9999, 12, 28, tzinfo=UTC).timestamp()


def parse_age(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) ?([a-z]*)", text.strip())
    if not match or match[2] not in _UNITS or float(match[1]) == math.inf:
        raise ValueError(f"{text!r} is not an age such as 90s, 30m, 12h, 7d or 2w")
    return float(match[1]) * _UNITS[match[2]]


def parse_moment(text: str) -> float:
    """An age, or an ISO date or time, which is local unless it names a zone.

    A date means its end, and so does a whole second: a time that we print then finds its version.
    """
    text = text.strip()
    try:
        if text[-1:].islower() and not re.match(r"\d{4}-", text):
            return max(real_time() - parse_age(text), 0)
        moment = datetime.fromisoformat(text.upper())
        if _DATE.fullmatch(text):
            moment = datetime.combine(moment, time_of_day.max)
        elif not re.search(r"[.,]\d", text):
            moment += timedelta(microseconds=999_999)
        return moment.timestamp()
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a date such as 2026-03-01, a time such as 2026-03-01T09:30, "
            "an age such as 7d, or a run's number"
        ) from None


def timestamp(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (ValueError, OverflowError, OSError):
        return "?"


def as_of_label(seconds: float) -> str:
    """For a file's name: the local date, with the time unless that is the day's end."""
    moment = datetime.fromtimestamp(min(max(seconds, _EARLIEST), _LATEST)).astimezone()
    return moment.strftime("as-of-%Y-%m-%dT%H%M%S").removesuffix("T235959")


def mask_times(text: str, started: float, ended: float, mark: str) -> str:
    """With `mark` in place of each Unix time that falls into a run."""
    first, last = started - _MARGIN_SECS, ended + _MARGIN_SECS
    return _UNIX_TIME.sub(lambda m: mark if first <= int(m[1]) <= last else m[0], text)
