"""Estimates how long a page stays as it is, from when it has changed. Pure functions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

DAY = 86400
_HALF_LIFE = 60 * DAY
# Beside its evidence, a page is taken to have had this many changes in this long.
_PRIOR_CHANGES, _PRIOR_SECS = 0.3, 1.2 * DAY
# Downloads and stale days together are least with an expiry that goes by the rate's square root.
_DAYS_AT_A_CHANGE_A_DAY = 0.45


class Evidence(NamedTuple):
    first_seen: float
    last_seen: float
    changes: Sequence[float]  # When a download showed other visible text or data.


def changes_a_day(evidence: Evidence) -> float:
    """The rate of a Poisson process, in which what is older counts for less."""

    def weight(when: float) -> float:
        return math.exp2(-max(evidence.last_seen - when, 0) / _HALF_LIFE)

    watched = (1 - weight(evidence.first_seen)) * _HALF_LIFE / math.log(2)
    changes = sum(map(weight, evidence.changes))
    return DAY * (changes + _PRIOR_CHANGES) / (watched + _PRIOR_SECS)


def expiry(evidence: Evidence) -> float:
    """In seconds. It is a little under a day at first, so that a daily crawl asks again."""
    return DAY * _DAYS_AT_A_CHANGE_A_DAY / math.sqrt(changes_a_day(evidence))
