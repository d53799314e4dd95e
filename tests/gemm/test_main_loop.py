"""What the main loop and the epilogue are made of."""

import re
import statistics
from collections import Counter
from itertools import groupby, pairwise
from operator import attrgetter

import pytest

from benchmarks.loops import loop_mix, main_loop
from gemmsmith import api
from gemmsmith.devices import find_device
from gemmsmith.gemm.plan import Plan
from gemmsmith.gemm.planner import Planner
from gemmsmith.gemm.settings import Settings
from gemmsmith.spec.fields import ProblemFields
from gemmsmith.spec.formats import BF16, F32
from gemmsmith.spec.fusion import Fusion, epilogue_of
from gemmsmith.spec.problem import Size
from tests.support.gemms import kernel

PEERS = [
    ("gfx942", "bf16", "TN", "256x256", {}, 55),
    ("gfx942", "bf16", "TN", "128x128", {}, 140),
    ("gfx942", "bf16", "TN", "256x224", {}, 157),
    ("gfx942", "f16", "NN", "256x256", {}, 80),
    ("gfx942", "fp8", "TN", "256x224", {}, 35),
    ("gfx942", "i8", "TN", "112x256", {"feed_b": "shuffled"}, 32),
    ("gfx950", "bf16", "TN", "256x256", {}, 40),
    ("gfx950", "bf16", "TN", "256x256", {"feed_b": "shuffled"}, 38),
    ("gfx950", "mxfp4", "TN", "256x256", {}, 14),
    ("gfx950", "mxfp4", "TN", "256x256", {"feed_b": "shuffled"}, 12.6),
    ("gfx1250", "bf16", "TN", "256x256", {}, 50),
    ("gfx90a", "f16", "TN", "128x128", {}, 105),
    ("gfx1100", "f16", "TN", "128x128", {}, 260),
    ("gfx1201", "f16", "TN", "128x128", {}, 200),
]
LARGE = (4096, 4096, 4096)


def large(arch, kind="bf16", layout="TN", tile="256x256", **options):
    return kernel(arch, kind, layout, tile, size=LARGE, **options)


@pytest.mark.parametrize(("arch", "kind", "layout", "tile", "options", "most"), PEERS)
def test_the_loop_is_leaner_than_the_peers(arch, kind, layout, tile, options, most):
    assert loop_mix(large(arch, kind, layout, tile, **options).assembly) <= most


@pytest.mark.sweep
@pytest.mark.parametrize("device", ["mi100", "mi210", "mi300x", "mi355x", "mi455x"])
def test_matrix_units_are_busy_in_a_large_gemm(device):
    # MI300X has room for only one buffer, which it fills through registers. At the power limits
    # of MI355X and MI455X, a loop that is a little less busy and moves fewer bytes takes no longer.
    size = 19456, 8192, 8192
    least = {"mi300x": 0.95, "mi355x": 0.97, "mi455x": 0.96}.get(device, 0.98)
    built = api.gemm(device, "f16", size=size, check=False).kernel
    assert api.profile(built, device, size=size).matrix_busy >= least


@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1250"])
def test_the_loop_has_wide_accesses_spread_out_and_no_vector_arithmetic(arch):
    names = main_loop(large(arch).assembly)
    assert not [name for name in names if re.match(r"v_(?!mfma|wmma)", name)]
    accesses = [name for name in names if re.match("ds_|buffer_|global_", name)]
    assert all(name.endswith(("b128", "dwordx4")) for name in accesses)
    kinds = [name[:2] == "v_" for name in names if not name.startswith("s_")]
    assert max(len(list(run)) for multiplies, run in groupby(kinds) if not multiplies) <= 4


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
def test_stores_are_16_bytes_and_the_kernel_is_short(arch):
    built = large(arch)
    stores = Counter(re.findall(r"buffer_store_\w+", built.assembly))
    assert set(stores) <= {"buffer_store_dwordx4", "buffer_store_b128"}
    assert stores.total() >= 4
    assert int(built.record.plan["instructions"].replace(",", "")) < 4000


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
def test_a_full_epilogue_leaves_the_loop_alone(arch):
    scales = {"scale_a": "vector", "scale_b": "vector", "scale_c": "scalar", "scale_d": "scalar"}
    fused = large(arch, bias="m", activation="runtime", **scales)
    assert loop_mix(fused.assembly) == loop_mix(large(arch).assembly)
    assert int(fused.record.plan["instructions"].replace(",", "")) < 10_000


@pytest.mark.parametrize("layout", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
def test_no_lds_access_has_a_bank_conflict(arch, layout):
    for tile in [(16, 16), (32, 64), (96, 96), (128, 128), (192, 256), (256, 224), (256, 256)]:
        planner = Planner(
            ProblemFields(
                a_type="bf16", b_type="bf16", out_type="bf16", layout=layout
            ).to_problem(),
            epilogue_of(Fusion(), BF16, F32),
            find_device(arch),
            Size(*LARGE),
            Settings(tile=tile),
        )
        plan = next(each for each in planner.plans() if isinstance(each, Plan))
        for feed in filter(attrgetter("lds_bytes"), (plan.feed_a, plan.feed_b)):
            writes = [feed.writes] if feed.kind == "staged" else []
            assert feed.lds.conflicts(*writes, every=True) == 0, (tile, feed.operand.name)


def test_multiplying_without_a_matrix_unit_raises_its_priority_and_unpacks_bf16():
    names = main_loop(kernel("gfx1030", "bf16", tile="64x64").assembly)
    assert {"s_setprio", "v_fmac_f32", "v_and_b32", "v_lshlrev_b32"} <= set(names)


@pytest.mark.parametrize(
    ("arch", "kind", "options", "mnemonic"),
    [
        ("gfx942", "bf16", {"instruction": "32x32"}, "v_mfma_f32_32x32x8_bf16"),
        ("gfx942", "xf32", {}, "v_mfma_f32_16x16x8_xf32"),
        ("gfx942", "f16", {"mac": "fma"}, "v_fma_mix_f32"),
        ("gfx942", "f16", {"mac": "dot2"}, "v_dot2_f32_f16"),
        ("gfx942", "f16", {"sparse": True}, "v_smfmac_f32_16x16x32_f16"),
        ("gfx950", "fp8", {}, "v_mfma_f32_16x16x128_f8f6f4"),
        ("gfx1030", "f16", {}, "v_dot2c_f32_f16"),
        ("gfx1030", "i8", {}, "v_dot4_i32_i8"),
        ("gfx1010", "i8", {}, "v_mad_i32_i24"),
        ("gfx1100", "fp8", {}, "v_wmma_f32_16x16x16_f16"),
        ("gfx1201", "fp8", {"type_b": "bf8"}, "v_wmma_f32_16x16x16_fp8_bf8"),
        ("gfx1250", "mxfp4", {}, "v_wmma_scale_f32_16x16x128_f8f6f4"),
        ("gfx1250", "bf16", {"layout": "NN"}, "ds_load_tr16_b128"),
        ("gfx1250", "bf16", {}, "tensor_load_to_lds"),
        ("gfx950", "bf16", {"layout": "NT"}, "ds_read_b64_tr_b16"),
    ],
)
def test_the_fastest_instruction_is_chosen(arch, kind, options, mnemonic):
    assert mnemonic in main_loop(kernel(arch, kind, tile="64x64", **options).assembly)


def test_block_scales_are_applied_with_no_copies():
    assert "v_mov_b32" not in main_loop(kernel("gfx942", "fp8", block_scales=True).assembly)


def test_a_persistent_kernel_holds_no_more_in_its_loop_than_a_plain_one():
    persistent, plain = (
        large("gfx942", tile="256x256x64", waves="4x2", **options).record.plan["registers"]
        for options in ({"stream_k": True}, {})
    )
    assert int(persistent.split()[0]) <= int(plain.split()[0])


@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1250"])
def test_a_small_tile_waits_for_no_argument_or_scale_after_its_loop(arch):
    built = kernel(arch, "fp8", tile="64x64", scale_a="vector", scale_b="vector")
    after = built.assembly.partition(".Lmain_loop_done:")[2].partition("s_endpgm")[0]
    assert "buffer_store" in after
    assert "v_pk_mul_f32" in after
    assert not re.findall(r"\b(?:s|global|buffer)_load\w+", after)


def test_a_transposed_operand_is_not_loaded_in_bursts():
    names = main_loop(large("gfx942", layout="NT").assembly)
    at = [n for n, name in enumerate(names) if name.startswith("buffer_load")]
    multiplies = [sum("mfma" in name for name in names[a:b]) for a, b in pairwise(at)]
    assert statistics.median(multiplies) >= 4


@pytest.mark.parametrize(
    ("arch", "load", "wait", "options"),
    [
        ("gfx942", "buffer_load_dwordx4", r"vmcnt\((\d+)\)", {}),
        ("gfx1250", "tensor_load", r"s_wait_tensorcnt (\d+)", {"lds_buffers": 3}),
    ],
)
def test_the_second_block_is_on_its_way_while_the_first_is_awaited(arch, load, wait, options):
    built = kernel(arch, "fp8", tile="64x64x128", scale_a="vector", **options)
    filling, _, rest = built.assembly.partition("Fill the pipeline")[2].partition("Wait for the")
    assert load in filling
    assert int(re.search(wait, rest)[1]) > 0


def test_multiplies_go_between_the_halves_of_a_slow_barrier():
    names = main_loop(large("gfx1250").assembly)
    between = names[names.index("s_barrier_signal") : names.index("s_barrier_wait")]
    assert sum("wmma" in name for name in between) >= 8


def test_stores_pass_through_lds_only_where_part_of_a_line_costs_more():
    passes = "Rearrange the column through LDS"
    assert passes in large("gfx1250").assembly
    assert passes not in large("gfx1250", stores="direct").assembly
    assert passes not in large("gfx942").assembly


def test_a_loop_with_no_room_for_its_scales_still_loads_them_before_it():
    scales = {"scale_a": "vector", "scale_b": "vector"}
    built = large("gfx942", kind="fp8", tile="256x256x128", waves="4x2", **scales)
    after = built.assembly.partition(".Lmain_loop_done:")[2].partition("s_endpgm")[0]
    assert "Copy scale_a to LDS" in after
    assert not re.findall(r"\b(?:global|buffer)_load\w+", after)


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_direct_loads_along_a_row_share_one_register_of_offsets(arch):
    built = kernel(arch, tile="32x16x128", feed="direct", waves=(1, 1), k_waves=1)
    loop = built.assembly.partition(".Lmain_loop:")[2].partition(".Lmain_loop_done:")[0]
    offsets = re.findall(r"buffer_load_\w+ \S+ (\S+),", loop)
    assert len(offsets) >= 24
    assert len(set(offsets)) == 3, "two fragments of A, and one of B"
