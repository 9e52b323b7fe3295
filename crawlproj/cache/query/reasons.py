"""Puts an explanation into sentences, for the command line and the web page alike."""

import math
import time

from crawlproj.cache import estimate, policy
from crawlproj.cache.query.explain import Explanation
from crawlproj.utils.text import count, duration
from crawlproj.utils.times import timestamp

_ACTIONS = {
    "hit": "hit: the page is served from the cache",
    "revalidate": "revalidation: the site is asked whether the page has changed",
    "miss": "miss: the page is downloaded",
}


def lifetime_of(explanation: Explanation) -> float:
    assert explanation.found and explanation.found.entry
    seconds, _ = policy.lifetime(explanation.rules, explanation.found.entry.url)
    evidence = explanation.decision.evidence
    return min(seconds, estimate.expiry(evidence)) if evidence else seconds


def reasons_for(explanation: Explanation) -> list[str]:
    """The first says what a crawl would do, and the others why."""
    _, decision, rules, found = explanation
    verdict = _ACTIONS[decision.action]
    if rules.offline and decision.action == "miss":
        verdict = "miss: the page is lost, since HTTPCACHE_IGNORE_MISSING is on"
    lines = [verdict, f"Decided by: {decision.rule}"]
    if found and found.entry:
        age, seconds = duration(time.time() - found.entry.validated), lifetime_of(explanation)
        lasting = "ever" if seconds == math.inf else duration(seconds)
        lines.append(f"The stored copy is {age} old, and copies are fresh for {lasting}.")
        if evidence := decision.evidence:
            last = f", last on {timestamp(evidence.changes[-1])}" if evidence.changes else ""
            interval = estimate.DAY / estimate.changes_a_day(evidence)
            lines.append(
                f"The estimate is a change every {duration(interval)}. "
                f"In {duration(evidence.last_seen - evidence.first_seen)} of watching, "
                f"its text or data had {count(len(evidence.changes), 'change')}{last}."
            )
    if decision.fallback:
        lines.append("If the site fails, the stored copy is served as stale.")
    return lines
