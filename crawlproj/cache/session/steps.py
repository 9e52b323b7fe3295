"""Names the steps that a session has taken, by which the pages after them are stored apart."""

from typing import Literal, NamedTuple

from crawlproj.cache.keys.words import digest

# A step holds for the requests that descend from its answer.
# action:     a request that is always sent.
# session:    an action that involves a cookie. It holds for every later request in its jar too.
# choice:     a temporary redirect that leaves something of its URL behind, in the session.
# hop:        a permanent one. Most are moved pages, so it holds only for the redirect's target.
# preference: a page that puts a choice into a cookie. Replaying the cookie repeats it.
# cookies:    the spider's `cookies=`, which stay in the jar.
# login:      what format version 2 took for one.
Kind = Literal["", "action", "session", "choice", "hop", "preference", "cookies", "login"]
ACTIONS = ("action", "session", "login")
NO_REUSE = dict.fromkeys(ACTIONS, "action") | {"choice": "choice", "hop": "choice"}

# Stored keys hold these signs, so they never change.
_PERSONAL, _LOGIN = "!", "!!"
_SIGNS = {"login": _LOGIN, "session": _LOGIN, "action": _PERSONAL, "cookies": _PERSONAL}
_NAMED_STEPS = 5


class Step(NamedTuple):
    kind: str = ""
    name: str = ""

    @classmethod
    def parse(cls, stored: str) -> "Step":
        kind, _, name = stored.partition(":")
        return cls(kind, name)

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" if self.kind else ""

    @property
    def mark(self) -> str:
        return _SIGNS.get(self.kind, "") + digest(str(self))[:10]


def after(earlier: str, step: Step) -> str:
    """Name the steps that a request follows from: a hash of them all, and then the last few."""
    marks = marks_of(earlier)
    if marks[-1:] == [step.mark]:  # So that a poll's keys don't go on changing.
        return earlier
    # The oldest login is never forgotten, so the pages behind it stay that user's.
    logins = [each for each in marks[:-_NAMED_STEPS] if each.startswith(_LOGIN)][:1]
    return " ".join([digest(earlier, str(step)), *logins, *marks[-_NAMED_STEPS:], step.mark])


def marks_of(name: str) -> list[str]:
    return name.split()[1:]


def is_personal(mark: str) -> bool:
    return mark.startswith(_PERSONAL)
