from itertools import combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gemmsmith.tune.cover import cheapest_few, smallest_cover

GOOD = st.dictionaries(st.sampled_from("abcdefgh"), st.integers(1, 9), min_size=1, max_size=3)


@given(st.lists(GOOD, min_size=1, max_size=14))
def test_the_cover_is_as_small_as_any(good):
    def covers(kernels):
        return all(each.keys() & set(kernels) for each in good)

    chosen = smallest_cover(good)
    assert covers(chosen)
    assert not any(map(covers, combinations("abcdefgh", len(chosen) - 1)))


def test_the_cover_beats_the_greedy_one():
    # Greedy takes x, y and z, which serve 8, 4 and 2 sizes.
    good = [{row: 1, column: 1} for column in "xxxxyyz" for row in "ab"]
    assert sorted(smallest_cover(good)) == ["a", "b"]


def test_among_equal_covers_the_cheapest_wins():
    assert smallest_cover([{"a": 10.1, "b": 10}, {"a": 5, "b": 5}]) == ["b"]


def test_few_exchanges_its_first_choice():
    costs = np.array([[4.0, 4], [1, 9], [9, 1]])
    assert [cheapest_few(costs, most) for most in (1, 2)] == [[0], [1, 2]]


def test_few_serves_every_size_before_it_saves_time():
    costs = np.array([[1, 900, np.inf], [900, 1, np.inf], [np.inf, np.inf, 5]])
    assert cheapest_few(costs, 2) == [0, 2]
