"""Seeded property tests: quick by default, and longer when FUZZ_EXAMPLES says so."""

import os
import random

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "100"))
_ODD_VALUES = (None, True, -1, 10**30, 1e999, "", "x", "\ud800", "\0/..", [], [[]], {}, {"a": 1})
chances = st.builds(random.Random, st.integers(0, 2**32))
seeded = settings(
    derandomize=True,
    max_examples=EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def damaged(data, chance):
    """`data` cut short, or with one bit flipped."""
    at = chance.randrange(len(data))
    if chance.random() < 0.4:
        return data[:at]
    return data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]


def mangled(value, chance):
    """JSON data with one part left out, or replaced by something of another shape."""
    if not (value and isinstance(value, dict | list)) or chance.random() < 0.1:
        return chance.choice(_ODD_VALUES)
    value = value.copy()
    place = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del value[place]
    else:
        value[place] = mangled(value[place], chance)
    return value
