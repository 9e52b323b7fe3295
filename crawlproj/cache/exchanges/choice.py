"""Chooses the run that an offline crawl follows."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from scrapy.settings import BaseSettings

from crawlproj.cache.exchanges.plan import hashed_arguments
from crawlproj.cache.exchanges.records import Part, Recording
from crawlproj.cache.exchanges.writer import PART_SECS
from crawlproj.utils.settings import IS_REPARSE, named_run, read_as_of

# Which stored copies take the place of those that the run got.
Newer = Literal["none", "put in", "any"]


class Choice(NamedTuple):
    recording: Recording
    fits: bool  # False if the run had other arguments, and is only the spider's last.
    newer: Newer
    as_of: float | None  # The time at which any other request is looked up.

    @property
    def put_in_since(self) -> float:
        """A copy that was put in after this wins. Those that came with the run don't."""
        return math.inf if self.newer == "none" else self.recording.first.imported


def choose(
    recordings: list[Recording],
    settings: BaseSettings,
    arguments: Mapping[str, object] | None,
    attributes: dict[str, str] | None = None,
) -> Choice | None:
    """The run that is named, or else the last one by then that had these arguments.

    `attributes` are those of `hashed_attributes`, once the spider has been built.
    """
    as_of, name = read_as_of(settings), named_run(settings)
    for recording in recordings:
        if recording.first.run == name:
            return Choice(recording, True, "none", _end_of(recording))
    earlier = [each for each in recordings if as_of is None or each.ended <= as_of]
    if not earlier:
        return None
    given = None if arguments is None else hashed_arguments(arguments)
    best = max(reversed(earlier), key=lambda each: _likeness(each.first, given, attributes))
    fits = _likeness(best.first, given, attributes) > 0
    if fits and as_of is None and settings[IS_REPARSE] and not best.first.has_strangers:
        return Choice(best, fits, "put in", _end_of(best))
    return Choice(best, fits, "any", as_of)


def _likeness(part: Part, given: dict[str, str] | None, attributes: dict[str, str] | None) -> int:
    """2 for the same arguments, 1 for arguments that may be the same, and 0 for others."""
    if given is not None and part.arguments is not None:
        return 2 if given == part.arguments else 0
    if attributes == part.attributes:
        return 2
    if given is None:
        return 0
    return int(all(part.attributes.get(name, value) == value for name, value in given.items()))


def _end_of(recording: Recording) -> float:
    """A kill loses the last exchanges, though their pages are stored."""
    return recording.ended + (0 if recording.is_closed else 2 * PART_SECS)
