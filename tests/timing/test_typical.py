"""The workgroups that stand for a launch, where edge tiles and shared tiles could mislead."""

import pytest

from gemmsmith import api, emu
from gemmsmith.launch.binding import blank_launches
from gemmsmith.spec.problem import Size
from gemmsmith.timing.choice import _renumbered


def kernel_of(tile, splits):
    settings = {"waves": "1x1", "k_waves": 1, "split_k": splits}
    return api.gemm("gfx942", tile=tile, settings=settings, check=False).kernel


@pytest.mark.parametrize(("tiles", "splits"), [(3, 2), (117, 2), (2, 1)])
def test_an_edge_tile_does_not_stand_for_the_whole_ones(tiles, splits):
    kernel = kernel_of("48x16x64", splits)
    whole, ragged = (
        api.profile(kernel, size=(48 * tiles - missing, 16, 4096)).sampled.workload.typical
        for missing in (0, 40)
    )
    assert ragged.steps["near"] @ ragged.steps["weight"] == pytest.approx(
        whole.steps["near"] @ whole.steps["weight"], rel=0.05
    )


@pytest.mark.parametrize(("tiles", "splits"), [(24, 20), (207, 7), (901, 2)])
def test_a_large_grid_counts_those_that_add_up_the_parts(tiles, splits):
    kernel, size = kernel_of("16x16x64", splits), Size(16 * tiles, 16, 64 * splits)
    workload = api.profile(kernel, size=size).sampled.workload
    [launch] = blank_launches(kernel.record, size)
    truth = emu.run(emu.load_code_object(kernel.code_object), launch, check=False).instructions
    typical = workload.typical.executions.sum()
    assert workload.heaviest.executions.sum() > typical
    assert typical * workload.mean * workload.workgroups == pytest.approx(truth, rel=0.01)


def test_the_one_that_adds_up_the_parts_is_timed_however_long_k_is():
    workload = api.profile(kernel_of("16x16x64", 2), size=(64, 16, 1 << 16)).sampled.workload
    assert workload.heaviest.executions.sum() > workload.typical.executions.sum()


def test_a_part_with_the_most_blocks_is_the_last_to_arrive():
    kernel = kernel_of("16x16x256", 10)
    uneven, even = (api.profile(kernel, size=(256, 2, 256 * n)).time_us for n in (28, 30))
    assert uneven == pytest.approx(even, rel=0.03)


@pytest.mark.parametrize("count", [5, 8, 21, 480])
def test_xcds_take_runs_of_numbers(count):
    dealt = [_renumbered(number, count, 8) for number in range(count)]
    assert dealt == sorted(range(count), key=lambda workgroup: workgroup % 8)


def test_a_few_edge_tiles_beside_the_typical_one_do_not_shrink_the_traffic():
    settings = {"waves": "1x2", "feed_b": "direct", "lds_buffers": 2}
    built = api.gemm("mi300x", tile="48x32x256", split_k=2, settings=settings, check=False).kernel
    estimate = api.profile(built, "mi300x", size=(7168, 16, 8192))
    assert estimate.memory_bytes == pytest.approx(7168 * 8192 * 2, rel=0.03)
