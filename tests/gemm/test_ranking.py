"""The cheap estimate: that it gives a number everywhere, and agrees with the timing model."""

from itertools import islice
from math import isfinite

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.vendor import kernel_for
from gemmsmith import api
from gemmsmith.gemm.candidates import candidates
from gemmsmith.gemm.request import Request
from gemmsmith.spec.problem import SIZE_LIMIT, Size

extents = st.sampled_from([0, 1, 17, 4096, SIZE_LIMIT - 1])


@pytest.mark.filterwarnings("error")
@settings(max_examples=15)
@given(st.sampled_from(["gfx942", "gfx1036", "gfx1250"]), extents, extents, extents, extents)
def test_every_size_has_a_positive_estimate(arch, m, n, k, batch):
    best = list(islice(Request(arch).planner(Size(m, n, k, batch)).ranking, 3))
    assert best
    assert all(isfinite(each.microseconds) and each.microseconds > 0 for each in best)


@pytest.mark.parametrize("size", [(5120, 8, 4096), (2048, 512, 4096), (4096, 4096, 1024)])
@pytest.mark.parametrize("device", ["mi300x", "mi355x"])
def test_the_favourite_takes_about_what_the_timing_model_says(device, size):
    request, size = Request(device), Size(*size, 1)
    guess = next(iter(request.planner(size).ranking)).microseconds
    kernel = kernel_for(next(candidates(request, size)))
    assert api.profile(kernel, device, size=size).time_us == pytest.approx(guess, rel=0.2)


def test_a_transposed_operand_gets_whole_cache_lines():
    request = Request("rx7900xtx", "i8", "NT")
    best = next(iter(request.planner(Size(1000, 1000, 1000, 1)).ranking))
    assert min(best.division.tile) >= 64


@pytest.mark.parametrize("size", [(4096, 4096, 4096), (7168, 16, 2048), (512, 300, 8192)])
@pytest.mark.sweep
def test_the_shortlist_has_a_division_as_good_as_any_and_the_rest_follow(size):
    ranking = Request("mi300x").planner(Size(*size, 1)).ranking
    every = list(islice(ranking, 20_000))
    assert every[0].microseconds <= 1.02 * min(each.microseconds for each in every)
    assert len({each[:2] for each in every}) == len(every) > len(ranking._shortlisted.order)
