"""The check at many sizes and the comparison with NumPy must be able to fail."""

import re
from dataclasses import replace

import numpy as np
import pytest

from gemmsmith import api
from tests.support.gemms import kernel, normal


def edited(built, pattern, replacement):
    assembly, count = re.subn(pattern, replacement, built.assembly)
    assert count
    return replace(built, assembly=assembly)


def kinds(result):
    return {finding.kind for finding in result.findings}


def test_a_sound_kernel_is_checked_around_its_edges():
    result = api.check(kernel(tile="16x16x32"))
    assert result.findings == []
    assert {"16x16x224", "1x1x1", "15x15x31, beta 3", "0x16x32"} <= set(result.checked)


def test_a_wrong_result_is_shrunk_to_its_smallest_size():
    # Never moving on along K shows from the third whole tile: two are fetched by the prologue.
    built = edited(kernel(tile="16x16x32"), r"(s_add_u32 s\[s_a_buffer\], \S+) 64", r"\1 0")
    (finding,) = api.check(built).findings
    assert finding.kind == "mismatch"
    assert finding.message.endswith("(at 1x1x65)")


def test_a_missing_barrier_is_a_race_with_its_line():
    shared = kernel(tile="32x32x32", waves="2x2", feed="staged", lds_buffers=3)
    built = edited(shared, r"s_barrier +// the next tile.*", "")
    race = next(each for each in api.check(built).findings if each.kind == "lds-race")
    assert built.assembly.splitlines()[race.line - 1].split()[0].startswith("ds_")


@pytest.mark.sweep
def test_a_loose_wait_in_the_main_loop_is_found():
    built = kernel(tile="64x64x64")
    start = built.assembly.index(".Lmain_loop:")
    loop = re.sub(
        r"lgkmcnt\((\d+)\)", lambda m: f"lgkmcnt({int(m[1]) + 1})", built.assembly[start:], count=1
    )
    assert "wait" in kinds(api.check(replace(built, assembly=built.assembly[:start] + loop)))


def test_cutting_instead_of_rounding_is_a_mismatch_on_random_numbers():
    built = edited(kernel(), r"(s_mov_b32 s\d+), (0x7fff|32767)\n", r"\1, 0\n")
    assert kinds(api.matmul(built, normal(30, 40), normal(40, 30))) == {"mismatch"}


@pytest.mark.parametrize(
    ("options", "pattern", "replacement"),
    [
        ({"activation": "silu"}, "v_exp_f32", "v_mov_b32"),
        ({"amax": True}, "global_atomic_umax", "global_atomic_umin"),
        ({"split_k": 2}, "global_atomic_inc", "global_atomic_add"),
    ],
)
def test_a_fault_in_any_output_or_flag_is_a_mismatch(options, pattern, replacement):
    built = edited(kernel(**options), pattern, replacement)
    assert "mismatch" in kinds(api.matmul(built, normal(30, 140), normal(140, 30)))


def test_writing_between_the_columns_of_d_is_found():
    built = kernel(tile="16x16", out_type="f32", addressing="global")
    built = edited(built, r"(s_min_u32 s\[s_rows_m\], )\S+,", r"\1 16,")
    found = api.matmul(built, np.ones((3, 0)), np.ones((0, 2)), ldd=20).findings
    assert any("gap between elements of D" in finding.message for finding in found)


def test_sums_of_integers_have_no_branch_for_nans_that_no_check_could_reach():
    assert api.gemm("gfx942", "i8", out_type="bf16", tile="32x32", size=(32, 32, 64)).notes == ()
