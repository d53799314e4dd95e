"""Kinds of fault that GEMM libraries have shipped with."""

import numpy as np
import pytest
import yaml

from gemmsmith import api, emu
from gemmsmith.errors import GemmsmithError
from gemmsmith.launch.binding import Binding, Geometry, blank_launches
from gemmsmith.launch.call import Call
from gemmsmith.launch.operands import Operands
from gemmsmith.spec.problem import Size
from gemmsmith.verify.reference import mismatches
from tests.support.gemms import BF16, code_of, kernel, matmul, rounded, whole

TWO = ["gfx942", "gfx1250"]


def arguments_of(built, launch):
    return {
        record.name: argument.value
        for record, argument in zip(built.record.arguments, launch.args, strict=True)
    }


@pytest.mark.parametrize("arch", TWO)
def test_stores_beyond_2_gib(arch):
    a, b = whole(128, 48), whole(48, 256)
    result = matmul(kernel(arch, "bf16", "NN", "128x256"), a, b, ldd=4_210_816)
    assert np.array_equal(result.d, rounded(a @ b, BF16))


def ones_times_ones(built, size, workgroups, patch):
    """Run some workgroups of a huge NN product in which `patch` sets parts of A and B."""
    (launch,) = blank_launches(built.record, size)
    named = arguments_of(built, launch)
    patch(named["a"], named["b"])
    chosen = workgroups(launch.grid)
    assert emu.run(code_of(built.code_object), launch, workgroups=chosen).findings == []
    return named["d"]


def ones(count):
    return np.ones(count, BF16)


def written(d):
    """The elements of a bf16 buffer that are not zero, by index."""
    found = {}
    for start, length in d.extents():
        values = d.read(start, length).view(BF16).astype(np.float32)
        found |= {start // 2 + int(at): float(values[at]) for at in np.flatnonzero(values)}
    return found


def last_of_the_run(tiles, chiplets=8):
    """The workgroup that takes the last tile: the last that the last chiplet is dealt."""
    return tiles // chiplets * chiplets - 1


@pytest.mark.parametrize(("width", "n"), [(192, 98_305), (224, 458_753), (320, 109_227)])
@pytest.mark.sweep
def test_division_by_the_tile_is_exact_far_out(width, n):
    built = kernel("gfx942", "bf16", "NN", f"16x{width}")

    def patch(a, b):
        a.write(0, ones(65))
        b.write(2 * 65 * (n - 1), ones(65))

    d = ones_times_ones(
        built, Size(1, n, 65), lambda grid: [(last_of_the_run(grid[0]), 0, 0)], patch
    )
    assert written(d) == {n - 1: 65}


@pytest.mark.parametrize("arch", TWO)
def test_the_last_of_13_million_workgroups(arch):
    m, n = 32_000, 106_496
    built = kernel(arch, "bf16", "NN", "16x16")

    def patch(a, b):
        a.write(0, ones(m * 16))
        b.write(0, ones(n * 16))

    def last(grid):
        assert grid[0] * grid[1] >= 13_312_000
        return [(13_311_999 % grid[0], 13_311_999 // grid[0], 0), (grid[0] - 1, grid[1] - 1, 0)]

    found = written(ones_times_ones(built, Size(m, n, 16), last, patch))
    corner = {column * m + row for column in range(n - 16, n) for row in range(m - 16, m)}
    assert found == dict.fromkeys(corner, 16)


@pytest.mark.parametrize("arch", TWO)
def test_more_tiles_along_n_than_a_grid_has_along_y(arch):
    n = 65_536 * 16 + 1
    built = kernel(arch, "bf16", "NN", "16x16")

    def patch(a, b):
        a.write(0, ones(1))
        b.write(0, ones(n))

    d = ones_times_ones(
        built, Size(1, n, 1), lambda grid: [(last_of_the_run(grid[0]), 0, 0)], patch
    )
    assert written(d) == {n - 1: 1}


@pytest.mark.parametrize(
    "mapping", [{"workgroup_mapping": 1}, {"workgroup_mapping": 3}, {"band": 4}]
)
@pytest.mark.parametrize("arch", ["gfx942", "mi300a", "gfx1100"])
def test_every_tile_is_computed_once(arch, mapping):
    # A tile done twice is a race or goes unseen, but then another stays NaN.
    a, b = whole(2, 16 * 7 - 3, 4), whole(2, 4, 16 * 5 + 1)
    assert np.array_equal(matmul(kernel(arch, tile="16x16", **mapping), a, b).d, a @ b)


def test_split_k_offsets_near_2_to_the_31():
    # A part is too long to run whole, so look at where it begins.
    iterations, built = 2**25 - 1, kernel("gfx942", "bf16", "TN", "16x16x64", split_k=3)
    (launch,) = blank_launches(built.record, Size(1, 1, 64 * iterations))
    starts = {}

    def observe(executed):
        for _, access in executed.accesses:
            read = access.addresses if access.on is None else access.addresses[access.on]
            if (
                executed.instruction.mnemonic.startswith(("global_load", "buffer_load"))
                and read.size
            ):
                starts.setdefault(int(executed.workgroups[0, 0]), int(read.min()))

    for part in (0, 2):
        limits, alone = emu.Limits(steps=600), [(part, 0, 0)]
        outcome = emu.run(
            code_of(built.code_object), launch, workgroups=alone, limits=limits, observer=observe
        )
        assert [finding.kind for finding in outcome.findings] == ["deadlock"], "only the step limit"
    assert starts[2] - starts[0] == 2 * 64 * 2 * (iterations // 3), "the last has the spare one"


def test_partial_sums_beyond_4_gib():
    built = kernel("gfx942", "bf16", "NN", "16x16x32", split_k=3)
    size = Size(32_000, 16_000, 96)
    tiles = 2000 * 1000
    assert built.record.schedule(size).workspace["partials"] > 1 << 32

    def patch(a, b):
        a.write(0, ones(size.m * size.k))
        b.write(0, ones(size.n * size.k))

    def parts_of_the_last_tile(grid):
        share = 3 * tiles // 8
        numbers = [part * tiles + tiles - 1 for part in range(3)]
        flat = [number % share * 8 + number // share for number in numbers]
        return [(number % grid[0], number // grid[0], 0) for number in flat]

    found = written(ones_times_ones(built, size, parts_of_the_last_tile, patch))
    assert len(found) == 256
    assert found[size.m * size.n - 1] == 96


def test_a_launch_with_too_many_workgroups_is_refused():
    with pytest.raises(GemmsmithError, match="one launch takes fewer than"):
        kernel(tile="16x16").record.schedule(Size(2**20, 2**20, 1))


@pytest.mark.parametrize("arch", [*TWO, "gfx950"])
def test_the_k_tail_reads_nothing_past_b(arch):
    a, b = whole(64, 33), whole(33, 16)
    result = matmul(kernel(arch, "bf16", "NT", "64x32"), a, b, ldb=16)
    assert np.array_equal(result.d, rounded(a @ b, BF16))


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
@pytest.mark.parametrize("m", [1, 3, 7, 9])
def test_short_columns_are_not_read_past_the_last(arch, m):
    a, b = whole(m, 128), whole(128, 5)
    assert np.array_equal(
        matmul(kernel(arch, "bf16", "NT", "32x32x32"), a, b).d, rounded(a @ b, BF16)
    )


@pytest.mark.parametrize("arch", TWO)
def test_a_ragged_tile_reads_nothing_past_a_vector(arch):
    a, b, scale, bias = whole(17, 128), whole(128, 64), whole(17), whole(17, seed=1)
    built = kernel(arch, "fp8", "TN", "32x64", out_type="f32", scale_a="vector", bias="m")
    result = matmul(built, a, b, bias=bias, inputs={"scale_a": scale})
    assert np.array_equal(result.d, scale[:, None] * (a @ b) + bias[:, None])


@pytest.mark.parametrize("arch", TWO)
def test_lds_is_read_as_it_was_written(arch):
    a = np.arange(96 * 32, dtype=np.float32).reshape(96, 32) - 1536
    assert np.array_equal(matmul(kernel(arch, "f16", "NN", "96x32x32"), a, np.eye(32)).d, a)


@pytest.mark.parametrize("size", [1, 32])
@pytest.mark.parametrize("arch", TWO)
def test_beta_zero_does_not_read_c(arch, size):
    a, b = np.full((size, 1), 2), np.full((1, size), 3)
    for beta in (0.0, -0.0):
        result = matmul(kernel(arch), a, b, c=np.full((size, size), np.nan), beta=beta)
        assert (result.d == 6).all()


@pytest.mark.parametrize("options", [{}, {"batching": "pointers"}, {"feed": "shuffled"}])
@pytest.mark.parametrize("arch", TWO)
def test_alpha_zero_follows_no_pointer(arch, options):
    built, one = kernel(arch, **options), np.ones((2, 1, 1))
    call = Call(built.record, Operands(one, one, 3 * one, alpha=0, beta=2))
    assert arguments_of(built, call.launch())["a"] == bytes(8)
    assert call.run(code_of(built.code_object)) == ([], True)
    assert (call.result() == 6).all()


@pytest.mark.parametrize("arch", TWO)
def test_argument_offsets_match_the_metadata(arch):
    built, one = kernel(arch, "f16"), np.ones((1, 1))
    assert matmul(built, one, one, c=one, alpha=2, beta=3).d == 5
    text = built.assembly.split(".amdgpu_metadata")[1].split(".end_")[0]
    declared = yaml.safe_load(text.replace("!str ", ""))  # LLVM's own tag, unknown to PyYAML.
    listed = [(each[".name"], each[".offset"]) for each in declared["amdhsa.kernels"][0][".args"]]
    assert listed == [(each.name, each.offset) for each in built.record.arguments]


def test_two_launches_must_not_share_stream_k_flags():
    built = kernel("gfx942", "bf16", "TN", "64x64x32", stream_k=True, workgroups=4)
    code = code_of(built.code_object)

    def together(share):
        first = Call(built.record, Operands(whole(64, 128), whole(128, 64)))
        operands = Operands(whole(64, 128, seed=1), whole(128, 64, seed=1))
        second = Call(built.record, operands, first.workspace if share else None)
        outcome = emu.run_together([(code, first.launch()), (code, second.launch())], seed=1)
        return outcome.findings, mismatches(first) + mismatches(second)

    assert together(share=False) == ([], [])
    assert {finding.kind for finding in together(share=True)[0]} & {"global-race", "deadlock"}


def test_a_number_that_its_argument_cannot_hold_is_no_traceback():
    record = kernel().record
    launches = Binding(record, Geometry(Size(1, 1, 1))).launches
    with pytest.raises(GemmsmithError, match="an argument alpha of f32"):
        launches(dict.fromkeys("abcd") | {"alpha": 1e300, "beta": 0})


def test_a_tile_one_register_too_large_is_refused_with_need_and_limit():
    assert "256 accumulator" in kernel(tile="256x256", waves="2x2").record.plan["registers"]
    with pytest.raises(GemmsmithError, match=r"needs 288 accumulator .* limit is 256"):
        api.gemm("gfx942", tile="288x256", settings={"waves": "2x2"})
