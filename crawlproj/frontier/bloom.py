"""Sizes a Bloom filter that grows in layers, for one process and for Redis alike."""

import math
from typing import NamedTuple

from scrapy.settings import BaseSettings

from crawlproj.utils.errors import SetupError
from crawlproj.utils.settings import read_number
from crawlproj.utils.text import count

_MOST_BITS = 2**32  # A Redis string's limit.
_SMALLEST_LAYER = 1000
_LAYERS = 100


class Layer(NamedTuple):
    capacity: int
    error_rate: float
    bits: int
    hashes: int


def plan(capacity: int, error_rate: float) -> list[Layer]:
    """The layers, in the order in which they are filled.

    Layer i gets 1/((i+1)(i+2)) of the error rate, and those shares add up to less than 1. Each is
    a third of all before it: doubling would need twice the memory just after each new layer.
    """
    layers, total = [], 0
    for index in range(_LAYERS):
        rate = error_rate / ((index + 1) * (index + 2))
        bits_each = -math.log(rate) / math.log(2) ** 2
        size = max(total // 3 if index else capacity, _SMALLEST_LAYER)
        size = min(size, int(_MOST_BITS / bits_each))
        layers.append(Layer(size, rate, int(size * bits_each), max(1, round(-math.log2(rate)))))
        total += size
    return layers


def plan_for(settings: BaseSettings) -> list[Layer]:
    capacity = read_number(settings, "BLOOM_CAPACITY", 1_000_000)
    error_rate = read_number(settings, "BLOOM_ERROR_RATE", 0.00001)
    if capacity < 1:
        raise SetupError(f"BLOOM_CAPACITY must be 1 or more, not {capacity:g}")
    if not 1e-15 <= error_rate < 1:
        raise SetupError(f"BLOOM_ERROR_RATE must be between 1e-15 and 1, not {error_rate:g}")
    return plan(int(capacity), error_rate)


def expected_skips(layers: list[Layer], added: int) -> float:
    """How many new URLs were likely taken for seen ones, while `added` were let through."""
    skips = full_rate = 0.0
    for layer in layers:
        held = min(added, layer.capacity)
        fills = [held * (step + 0.5) / 50 for step in range(50)]
        rates = [(1 - math.exp(-layer.hashes * n / layer.bits)) ** layer.hashes for n in fills]
        skips += held * (full_rate + sum(rates) / len(rates))
        full_rate += layer.error_rate
        added -= held
    return skips


def note(layers: list[Layer], added: int) -> str:
    skips = expected_skips(layers, added)
    estimate = f"{skips:,.0f}" if skips >= 10 else f"{skips:.2f}"
    return f"Bloom filter: {count(added, 'URL')} seen, an estimated {estimate} wrongly skipped"
