"""gfx1250's tensor data mover. The descriptor comes from a buffer, so one kernel serves all."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.snippets import build, run

LDS_BYTES = 4096
FILL = 0xEE
MOVE = """
    s_load_b512 s[16:31], s[12:13], 0
    s_load_b128 s[32:35], s[12:13], 64
    v_lshlrev_b32 v2, 7, v0
    .irp n, 0, 16, 32, 48, 64, 80, 96, 112
    global_load_async_to_lds_b128 v2, v2, s[8:9] offset:\\n
    .endr
    s_wait_asynccnt 0
    WAIT
    s_mov_b32 s18, s10
    s_or_b32 s19, s11, 1 << 31
    {} s[16:19], s[20:27], s[28:31], s[32:35]
    {}
    .irp n, 0, 16, 32, 48, 64, 80, 96, 112
    global_store_async_from_lds_b128 v2, v2, s[8:9] offset:\\n
    .endr
"""


def descriptor(size, tile, lengths, strides, *, pad=None, lds=0, extra=0):
    """Dimensions are innermost first. `pad` is (bytes between pads, bytes of a pad)."""
    fields = {0: 1, 32: lds, 144: size.bit_length() - 1}
    if pad:
        fields |= {148: 1, 150: pad[0].bit_length() - 4, 153: pad[1] // 4 - 1}
    fields |= dict(zip((176, 208, 384, 416, 560), lengths, strict=False))
    fields |= dict(zip((240, 256, 272, 496, 592), tile, strict=False))
    fields |= dict(zip((288, 336, 448, 512), strides, strict=False))
    bits = sum(value << lowest for lowest, value in fields.items()) | extra
    return np.frombuffer(bits.to_bytes(80, "little"), np.uint8)


def move(name, memory, described, wait="s_wait_tensorcnt 0", lds=None):
    lds = np.full(LDS_BYTES, FILL, np.uint8) if lds is None else lds
    return run(build("gfx1250", MOVE.format(name, wait), lds=LDS_BYTES), lds, memory, described)


def numbered(shape, size):
    return np.arange(1, np.prod(shape) + 1).astype(f"u{size}").reshape(shape)


def strides_of(tensor):
    return [stride // tensor.itemsize for stride in tensor.strides[-2::-1]]


@settings(max_examples=60)
@given(st.data(), st.sampled_from([1, 2, 4, 8]), st.integers(1, 5))
def test_tiles_load_with_zeros_past_the_edges_and_gaps_for_padding(data, size, axes):
    tile = [
        *(data.draw(st.integers(1, 2)) for _ in range(axes - 1)),
        4 * data.draw(st.integers(1, 3)),
    ]
    tensor = numbered([data.draw(st.integers(1, side + 1)) for side in tile], size)
    pad = data.draw(st.sampled_from([None, (8, 4), (32, 16)]))
    described = descriptor(
        size, tile[::-1], tensor.shape[::-1], strides_of(tensor), pad=pad, lds=16
    )
    whole = np.pad(tensor, [(0, side) for side in tile])[tuple(map(slice, tile))]
    places = np.arange(whole.nbytes)
    expected = np.full(LDS_BYTES, FILL, np.uint8)
    expected[16 + places + (places // pad[0] * pad[1] if pad else 0)] = whole.ravel().view(np.uint8)
    assert np.array_equal(
        move("tensor_load_to_lds", tensor, described).result(0, np.uint8), expected
    )


def test_a_store_drops_what_lies_past_the_edges():
    lds = numbered(LDS_BYTES // 2, 2)
    ran = move("tensor_store_from_lds", 2 * 3 * 7, descriptor(2, (8, 4), (5, 3), (7,)), lds=lds)
    expected = np.pad(lds[:32].reshape(4, 8)[:3, :5], ((0, 0), (0, 2)))
    assert np.array_equal(ran.result(1, np.uint16).reshape(3, 7), expected)


def test_a_gather_takes_the_rows_it_lists():
    tensor, rows = numbered((6, 4), 4), (1, 1, 4, 9)
    listed = 1 << 31 | sum(row << 384 + 16 * place for place, row in enumerate(rows))
    ran = move("tensor_load_to_lds", tensor, descriptor(4, (4, 4), (4, 6), (4,), extra=listed))
    assert np.array_equal(ran.result()[:16].reshape(4, 4), [*tensor[[1, 1, 4]], [0] * 4])


def test_an_iterating_descriptor_steps_through_memory_and_lds():
    tensor = numbered((4, 4), 4)
    twice = 1 << 147 | 8 << 416 | 4 << 448 | 1 << 496
    ran = move("tensor_load_to_lds", tensor, descriptor(4, (4, 2), (4, 2), (8,), extra=twice))
    assert np.array_equal(ran.result()[:16].reshape(4, 4), tensor[[0, 2, 1, 3]])


def test_a_tile_is_not_there_until_its_wait():
    ran = move("tensor_load_to_lds", 64, descriptor(4, (16,), (16,), ()), wait="s_wait_tensorcnt 1")
    assert ran.kinds == ["wait"]
    assert "s_wait_tensorcnt 0" in ran.outcome.findings[0].message


def test_a_tile_that_cannot_fit_is_a_finding():
    ran = move("tensor_load_to_lds", 64, descriptor(8, (65535, 65535), (1, 1), (1,)))
    assert ran.kinds == ["bounds"]


def test_a_barrier_in_lds_orders_a_tile_before_its_readers():
    body = """
        v_mov_b32 v2, 0
        v_mov_b32 v3, 0
        ds_store_b64 v2, v[2:3] offset:256
        s_load_b512 s[16:31], s[12:13], 0
        WAIT
        BARRIER
        s_cmp_eq_u32 s3, 0
        s_cbranch_scc1 poll
        s_mov_b32 s18, s10
        s_or_b32 s19, s11, 1 << 31
        tensor_load_to_lds s[16:19], s[20:27]
        poll: ds_load_b32 v4, v2 offset:256
        LDS(0)
        v_cmp_eq_u32 vcc_lo, 0, v4
        s_cbranch_vccnz poll
        ds_load_b32 v4, v1
        LDS(0)
        global_store_b32 v1, v4, s[8:9]
    """
    tensor = numbered(64, 4)
    described = descriptor(4, (64,), (64,), (), extra=1 << 146 | 256 // 8 << 160)
    ran = run(build("gfx1250", body, lds=264), 256, tensor, described, waves=2)
    assert np.array_equal(ran.result(), tensor)
