"""Seeded property tests: quick by default, and longer when FUZZ_EXAMPLES says so."""

import os
import random

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "100"))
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
