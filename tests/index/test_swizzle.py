"""The laws of swizzles, and conflicts against a plain count."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmsmith.index.swizzle import Access, Swizzle, best_swizzle, conflicts
from gemmsmith.isa import lds
from gemmsmith.isa.targets import TARGETS
from tests.support.language import Table

LINE, GRANULE = 128, 16
ADDRESSES = np.arange(1 << 13)
flips = st.lists(st.tuples(st.integers(7, 12), st.integers(4, 6)), max_size=6)


def swizzle_of(pairs):
    swizzle = Swizzle()
    for source, target in pairs:
        swizzle = swizzle.flipping(source, target)
    return swizzle


def assert_lawful(swizzle, granule):
    moved = swizzle(ADDRESSES)
    assert np.array_equal(swizzle(moved), ADDRESSES)
    assert np.array_equal(moved // LINE, ADDRESSES // LINE)
    assert np.array_equal(moved - ADDRESSES % granule, moved[ADDRESSES // granule * granule])


def test_the_example_in_the_docstring():
    row, piece = np.indices((16, 8))
    moved = Swizzle(((3, 0x70),))(row * 128 + piece * 16)
    assert np.array_equal(moved, row * 128 + (piece ^ row % 8) * 16)


@given(flips, st.integers(0, 8191))
def test_a_swizzle_is_linear_its_own_inverse_and_keeps_lines_and_pieces(pairs, other):
    swizzle = swizzle_of(pairs)
    assert_lawful(swizzle, GRANULE)
    assert np.array_equal(swizzle(ADDRESSES ^ other), swizzle(ADDRESSES) ^ swizzle(other))
    expected = ADDRESSES.copy()
    for source, target in pairs:
        expected ^= (ADDRESSES >> source & 1) << target
    assert np.array_equal(swizzle(ADDRESSES), expected)
    assert swizzle_of(pairs + pairs) == Swizzle()


@st.composite
def accesses(draw):
    width = draw(st.sampled_from([2, 4, 8, 16]))
    lanes = st.lists(st.integers(0, 4096 // width - 1), min_size=8, max_size=8)
    return Access(width * np.array(draw(st.lists(lanes, min_size=1, max_size=3))), width, 32)


@given(accesses())
def test_conflicts_are_pairs_of_lanes_on_different_words_of_a_bank(access):
    def clash(a, b):
        words = [range(x // 4, (x + access.width + 3) // 4) for x in (a, b)]
        return any(v != w and (v - w) % access.banks == 0 for v in words[0] for w in words[1])

    pairs = [pair for phase in access.phases.tolist() for pair in combinations(phase, 2)]
    assert conflicts(access) == sum(clash(*pair) for pair in pairs)


@given(accesses())
def test_the_best_swizzle_is_lawful_and_no_worse_than_none(access):
    granule = max(4, access.width)
    best = best_swizzle([access], LINE, granule)
    assert_lawful(best, granule)
    assert conflicts(access, best) <= conflicts(access)


@pytest.mark.parametrize("pitch", [32, 64, 128, 256, 512])
def test_a_column_of_a_power_of_two_pitch_loses_every_conflict(pitch):
    column = Access(np.arange(64).reshape(8, 8) * pitch, 16, 32)
    assert conflicts(column) > 0
    assert conflicts(column, best_swizzle([column], LINE, 16)) == 0


@pytest.mark.parametrize("width", [1, 4, 8, 16])
@pytest.mark.parametrize("write", [False, True])
def test_phases_serve_each_lane_once_and_neighbours_without_conflict(width, write):
    for target in TARGETS.values():
        phases = np.array(lds.phases(target, width, write=write))
        assert Counter(phases.ravel().tolist()) == Counter(range(target.wave_size))
        assert conflicts(Access(phases * width, width, lds.banks(target, write=write))) == 0


def test_a_kernel_computes_the_same_addresses():
    table, swizzle = Table("gfx942"), swizzle_of([(7, 4), (8, 5), (9, 6), (11, 4)])
    address = swizzle(table.k.thread * 144 + 32)
    assert address.align == 16
    table.expect(address, swizzle(np.arange(64) * 144 + 32))
    table.check()
