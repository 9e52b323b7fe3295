"""Tells which runs' exchanges may be deleted."""

from collections.abc import Iterable
from typing import NamedTuple

from crawlproj.cache import policy
from crawlproj.cache.exchanges.log import Log
from crawlproj.cache.exchanges.records import Recording
from crawlproj.utils.arguments import lasting

_SILENCE_SECS = 3600  # A run that has not closed may still be under way for this long.


class EndedRuns(NamedTuple):
    earlier: list[Recording]  # Like earlier versions, they are history.
    last: list[Recording]  # The last of each spider and its arguments, which `reparse` replays.


async def ended_runs(log: Log, now: float) -> EndedRuns:
    recordings = await log.recordings()
    last = {id(recording) for recording in last_runs(recordings)}
    ended = [each for each in recordings if each.is_closed or each.ended < now - _SILENCE_SECS]
    return EndedRuns(
        [each for each in ended if id(each) not in last],
        [each for each in ended if id(each) in last],
    )


def last_runs(recordings: Iterable[Recording]) -> list[Recording]:
    last = {}
    for recording in recordings:
        part = recording.first
        arguments = part.attributes if part.arguments is None else part.arguments
        last[part.spider, frozenset(lasting(arguments, part.volatile_arguments).items())] = (
            recording
        )
    return list(last.values())


async def prune_runs(log: Log, rules: policy.Rules, now: float) -> int:
    """Delete those that retention or the history's settings no longer allow, and count them."""
    earlier, last = await ended_runs(log, now)
    doomed = [each for each in earlier if policy.is_past_history(rules, each.ended, now)]
    doomed += [each for each in last if policy.is_past_retention(rules, each.ended, now)]
    await log.delete(doomed)
    return len(doomed)
