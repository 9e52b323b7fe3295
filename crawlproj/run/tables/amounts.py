"""Reads the numbers in a field whose values a spider has kept as the page wrote them."""

import math
import re
from collections.abc import Sequence

_LONGEST = 50
_UNIT = r"[^\d.,()+\-−–—]*"
_AMOUNT = re.compile(
    rf"(?P<sign>[-−–+]?)(?P<before>{_UNIT})(?P<inner_sign>[-−–+]?)"
    rf"(?P<digits>[0-9](?:[0-9.,'’\s]*[0-9])?)(?P<after>{_UNIT})"
)
# By the decimal mark. Digits are grouped in threes or, as in India, in twos before the last three.
_NOTATIONS = {
    point: re.compile(
        rf"(?P<whole>\d+|[1-9]\d{{0,2}}(?:[{comma}'’\s]\d{{2,3}})*[{comma}'’\s]\d{{3}})"
        rf"(?:[{point}](?P<fraction>\d+))?"
    )
    for point, comma in (".,", ",.")
}


def readings(values: Sequence[object]) -> list[list[float]]:
    """The different ways in which all the values can be read as numbers of one unit.

    There are two for "999 €" and "1.299 €", and none for "900K" and "1.2M".
    """
    found: dict[str, list[float]] = {point: [] for point in _NOTATIONS}
    units = set()
    for value in values:
        if isinstance(value, str):
            if len(value) > _LONGEST or not (match := _AMOUNT.fullmatch(value.strip())):
                return []
            units.add((match["before"].strip(), match["after"].strip()))
            numbers = {point: _number(match, point) for point in found}
        else:
            units.add(("", ""))
            numbers = dict.fromkeys(found, _plain_number(value))
        for point, number in numbers.items():
            if number is None:
                del found[point]
            else:
                found[point].append(number)
        if len(units) > 1 or not found:
            return []
    ways = list(found.values())
    return ways[:1] if ways[0] == ways[-1] else ways


def _number(amount: re.Match[str], point: str) -> float | None:
    sign = amount["sign"] + amount["inner_sign"]
    is_hyphen = amount["inner_sign"] and amount["before"][-1:].isalpha()  # As in "SKU-12".
    if is_hyphen or len(sign) > 1 or not (parts := _NOTATIONS[point].fullmatch(amount["digits"])):
        return None
    number = float(f"{re.sub(r'[^0-9]', '', parts['whole'])}.{parts['fraction'] or 0}")
    return number if sign in ("", "+") else -number


def _plain_number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if abs(value) < 1e300 and not math.isnan(value) else None
