"""Says how a dated capture changes a page's versions. Their order makes no difference."""

from dataclasses import replace
from typing import NamedTuple

from crawlproj.cache.entry import Entry


class Fit(NamedTuple):
    """What becomes of the capture's two neighbours in time, and what goes between them."""

    earlier: Entry | None
    between: list[Entry]  # Oldest first.
    later: Entry | None


def fit(capture: Entry, earlier: Entry | None, later: Entry | None) -> Fit:
    """`earlier` is the last version first seen by the capture's time, and `later` is the next."""
    if earlier and _goes_on(earlier, capture):
        return Fit(_joined(earlier, capture, later), [], later)
    if earlier and (earlier.stored == capture.stored or earlier.validated == capture.validated):
        return Fit(earlier, [], later)  # One moment has one version, and the first to come stays.
    if earlier and capture.stored <= earlier.validated:
        head = _seen(earlier, [t for t in _times(earlier) if t < capture.stored])
        if tail := [t for t in _times(earlier) if t > capture.validated]:
            between = [replace(head, ended=capture.stored), replace(capture, ended=tail[0])]
            return Fit(None, between, _seen(earlier, tail))
        earlier = head
    if later and _goes_on(capture, later):
        return Fit(earlier, [], _seen(later, _times(capture) + _times(later)))
    if later:
        capture = _seen(capture, [t for t in _times(capture) if t < later.stored])
        capture.ended = capture.ended or later.stored
    return Fit(earlier, [capture], later)


def _goes_on(first: Entry, second: Entry) -> bool:
    """The same answer is a new version if the first is known to have ended before it."""
    return first.is_same_answer(second) and not 0 < first.ended <= second.stored


def _joined(version: Entry, capture: Entry, later: Entry | None) -> Entry:
    times = [t for t in _times(capture) if not later or t < later.stored]
    newer = capture if capture.validated > version.validated else version
    has_ended = version.ended > max(times)
    ended = version.ended if has_ended else capture.ended or (later.stored if later else 0)
    return replace(_seen(newer, _times(version) + times), ended=ended)


def _times(entry: Entry) -> list[float]:
    return sorted({entry.stored, *entry.sightings, entry.validated})


def _seen(entry: Entry, times: list[float]) -> Entry:
    times = sorted(set(times))
    return replace(entry, stored=times[0], sightings=times[1:-1], validated=times[-1])
