"""The country section on one day. Each day brings a new country, drops one and changes three."""

from dataclasses import dataclass
from functools import cached_property

_CHANGED_A_DAY = 3
_STRIDE = 37  # Spreads a day's news over the index pages.
_REDESIGN_DAY = 3
_LAST_DAY = 10_000


@dataclass(frozen=True)
class Edition:
    countries: int = 252  # On the first day.
    day: int = 1
    is_bad: bool = False  # All index pages but the first say that the site is under maintenance.

    def __post_init__(self) -> None:
        if self.countries < 1:
            raise ValueError(f"countries must be 1 or more, not {self.countries}")
        if not 1 <= self.day <= _LAST_DAY:
            raise ValueError(f"the day must be between 1 and {_LAST_DAY:,}, not {self.day}")

    @property
    def last_number(self) -> int:
        return self.countries + self.day - 1

    @property
    def is_redesigned(self) -> bool:
        """Whether each value of a country's table is inside a span, which breaks `td::text`."""
        return self.day >= _REDESIGN_DAY

    def has(self, number: int) -> bool:
        return 1 <= number <= self.last_number and number not in self._dropped

    def growth(self, number: int) -> int:
        """How many people the country has gained since the first day."""
        return 1000 * len(self._changed.get(number, ()))

    def changed_on(self, number: int) -> int:
        """The last day on which the country's page changed."""
        markup = _REDESIGN_DAY if self.is_redesigned else 1
        return max(number - self.countries + 1, *self._changed.get(number, ()), markup)

    def comings_and_goings(self) -> dict[int, int]:
        """The countries that were added or dropped, each with the day."""
        days = range(2, self.day + 1)
        return {n: day for day in days for n in (self.countries + day - 1, self._pick(day, 0))}

    @cached_property
    def _dropped(self) -> set[int]:
        return {self._pick(day, 0) for day in range(2, self.day + 1)}

    @cached_property
    def _changed(self) -> dict[int, list[int]]:
        days: dict[int, list[int]] = {}
        for day in range(2, self.day + 1):
            for turn in range(1, _CHANGED_A_DAY + 1):
                days.setdefault(self._pick(day, turn), []).append(day)
        return days

    def _pick(self, day: int, turn: int) -> int:
        return (day + turn * _STRIDE) % self.countries + 1
