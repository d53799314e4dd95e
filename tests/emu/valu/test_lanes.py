"""Moves between lanes. v1 holds 100 plus the lane's number, and v0 starts as 7."""

import numpy as np
import pytest

from tests.support.instructions import execute

KEPT, ZERO = 7 - 100, -100
ALL = "row_mask:0xf bank_mask:0xf"


def moved(arch, text, register=0, **options):
    """The lane that each lane's value came from."""
    lanes = options.get("wave_size") or (64 if arch.startswith("gfx9") else 32)
    ran = execute(arch, text, **{"v0": 7, "v1": list(range(100, 100 + lanes)), **options})
    return (ran.lanes(register).astype(int) - 100).tolist()


@pytest.mark.parametrize(
    ("control", "expected"),
    [
        (f"quad_perm:[1,0,3,3] {ALL}", lambda i: i - i % 4 + [1, 0, 3, 3][i % 4]),
        (f"row_shl:3 {ALL}", lambda i: i + 3 if i % 16 < 13 else KEPT),
        (f"row_shr:2 {ALL} bound_ctrl:1", lambda i: i - 2 if i % 16 >= 2 else ZERO),
        (f"row_ror:1 {ALL}", lambda i: i - 1 if i % 16 else i + 15),
        (f"wave_shr:1 {ALL}", lambda i: i - 1 if i else KEPT),
        (f"wave_rol:1 {ALL}", lambda i: (i + 1) % 64),
        (f"row_mirror {ALL}", lambda i: i - i % 16 + 15 - i % 16),
        (f"row_half_mirror {ALL}", lambda i: i - i % 8 + 7 - i % 8),
        ("row_bcast:15 row_mask:0xa bank_mask:0xf", lambda i: [KEPT, 15, KEPT, 47][i // 16]),
        ("row_bcast:31 row_mask:0xc bank_mask:0xf", lambda i: 31 if i >= 32 else KEPT),
        (
            "row_newbcast:5 row_mask:0xf bank_mask:0x2",
            lambda i: i - i % 16 + 5 if i % 16 // 4 == 1 else KEPT,
        ),
    ],
)
def test_dpp_patterns(control, expected):
    assert moved("gfx942", f"v_mov_b32_dpp v0, v1 {control}") == list(map(expected, range(64)))


@pytest.mark.parametrize(
    ("text", "from_lane_that_is_off"),
    [
        (f"v_mov_b32_dpp v0, v1 row_xmask:1 {ALL}", KEPT),
        (f"v_mov_b32_dpp v0, v1 row_xmask:1 {ALL} bound_ctrl:1", ZERO),
        (f"v_mov_b32_dpp v0, v1 row_xmask:1 {ALL} fi:1", 1),
        ("v_mov_b32_dpp v0, v1 dpp8:[1,0,3,2,5,4,7,6]", ZERO),
        ("v_mov_b32_dpp v0, v1 dpp8:[1,0,3,2,5,4,7,6] fi:1", 1),
        ("v_permlane16_b32 v0, v1, 0x2301, 0", KEPT),
        ("v_permlane16_b32 v0, v1, 0x2301, 0 op_sel:[0,1]", ZERO),
        ("v_permlane16_b32 v0, v1, 0x2301, 0 op_sel:[1,0]", 1),
    ],
)
def test_reading_a_lane_that_is_off(text, from_lane_that_is_off):
    assert moved("gfx1100", text, lanes_on=~0b10)[:4] == [from_lane_that_is_off, KEPT, 3, 2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v_permlanex16_b32 v0, v1, s0, s1", lambda i: (i & 16 ^ 16) + (i + 1) % 16),
        ("v_permlane16_var_b32 v0, v1, v1", lambda i: (i & 16) + (100 + i) % 16),
        ("v_permlane_bcast_b32 v0, v1, 10, 8", lambda i: i - i % 8 + 2),
        ("v_permlane_up_b32 v0, v1, 3, 8", lambda i: i - 3 if i % 8 >= 3 else i),
        ("v_permlane_down_b32 v0, v1, 3, 8", lambda i: i + 3 if i % 8 < 5 else i),
        ("v_permlane_xor_b32 v0, v1, 8, 8", lambda i: i - 8 if i & 8 else i),
        ("v_readlane_b32 s2, v1, 35; v_mov_b32 v0, s2", lambda i: 3),
    ],
)
def test_permutes(text, expected):
    assert moved("gfx1250", text, s0=0x87654321, s1=0x0FEDCBA9) == list(map(expected, range(32)))


def test_permlane64_swaps_the_halves_of_a_wide_wave():
    expected = [*range(32, 64), *range(32)]
    assert moved("gfx1100", "v_permlane64_b32 v0, v1", wave_size=64) == expected


@pytest.mark.parametrize("rows", [16, 32])
def test_swaps_exchange_odd_rows_of_the_first_with_even_rows_of_the_second(rows):
    text, first = f"v_permlane{rows}_swap_b32 v0, v1", list(range(200, 264))
    assert moved("gfx950", text, v0=first) == [i - rows if i & rows else 100 + i for i in range(64)]
    assert moved("gfx950", text, 1, v0=first) == [
        i if i & rows else 100 + i + rows for i in range(64)
    ]
    in_place = f"v_permlane{rows}_swap_b32 v1, v1"
    assert moved("gfx950", in_place, 1) == [i ^ rows for i in range(64)]


@pytest.mark.parametrize(("lanes_on", "lane"), [(-1, 0), (1 << 40 | 1 << 50, 40), (0, 0)])
def test_readfirstlane_follows_exec_and_writelane_ignores_it(lanes_on, lane):
    text = "v_readfirstlane_b32 s0, v1; v_writelane_b32 v0, s0, 2"
    assert moved("gfx942", text, lanes_on=lanes_on)[:4] == [KEPT, KEPT, lane, KEPT]


def test_mbcnt_numbers_the_lanes():
    text = "v_mbcnt_lo_u32_b32 v0, -1, 0; v_mbcnt_hi_u32_b32 v0, -1, v0"
    assert execute("gfx942", text).lanes().tolist() == list(range(64))


def test_perm_gives_the_same_bytes_for_shared_and_per_lane_selectors():
    rng = np.random.default_rng(1)
    high, low = rng.integers(0, 2**32, (2, 64), np.uint32)
    selectors = rng.integers(0, 15, (64, 4), np.uint8).view(np.uint32).ravel()
    text = "v_perm_b32 v0, v1, v2, v3"
    alone = [execute("gfx942", text, v1=high, v2=low, v3=each).v() for each in selectors]
    assert (
        execute("gfx942", text, v1=high, v2=low, v3=selectors).v().tolist()
        == np.diag(alone).tolist()
    )
