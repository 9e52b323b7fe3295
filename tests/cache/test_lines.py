import difflib
import json
import random
import re

import pytest

from crawlproj.cache.query.lines import unified


def patched(before, diff):
    lines, place = [], 0
    for line in diff:
        if head := re.match(r"@@ -(\d+)(,0 )?", line):
            start = int(head[1]) if head[2] else int(head[1]) - 1
            lines, place = lines + before[place:start], start
            continue
        if line[0] != "+":
            assert before[place] == line[1:]
            place += 1
        if line[0] != "-":
            lines.append(line[1:])
    return lines + before[place:]


@pytest.mark.parametrize("seed", range(5))
def test_a_diff_turns_the_old_lines_into_the_new(seed):
    chance = random.Random(seed)
    for _ in range(200):
        before, after = (chance.choices("aaaaab-+@", k=chance.randrange(25)) for _ in range(2))
        diff = list(unified(before, after, 2))
        assert (patched(before, diff), bool(diff)) == (after, before != after)


def test_it_reads_as_difflibs_where_only_one_diff_is_shortest():
    chance = random.Random(0)
    for _ in range(300):
        before = list(map(str, range(chance.randrange(30))))
        after = [chance.choice([n] * 8 + [f"new {n}"]) for n in before if chance.random() < 0.9]
        expected = list(difflib.unified_diff(before, after, n=2, lineterm=""))[2:]
        assert list(unified(before, after, 2)) == expected


def test_a_long_list_of_like_products_shows_only_what_changed():
    products = [{"id": n, "price": n % 9, "stock": True} for n in range(5000)]
    dearer = [p | {"price": 99} if p["id"] % 10 == 0 else p for p in products]
    before, after = (json.dumps(each, indent=1).split("\n") for each in (products, dearer))
    added = [line for line in unified(before, after, 2) if line[0] == "+"]
    assert added == ['+  "price": 99,'] * 500
