"""Every path to memory gives the bytes that the manuals say."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmsmith import emu
from tests.support.snippets import FAMILIES, build, lanes, run

DATA = np.random.default_rng(0).integers(0, 256, 8192, dtype=np.uint8)
WORDS = DATA.view(np.uint32)


def descriptor(arch, pointer, records):
    """Puts a raw buffer's descriptor in s[16:19]."""
    low, high = pointer, pointer + 1
    if arch == "gfx1250":
        words = (f"s_or_b32 s17, s{high}, {records << 25 & 0xFFFFFFFF}", records >> 7, 0)
    else:
        words = (f"s_mov_b32 s17, s{high}", records, 0x20000 if arch[3] == "9" else 0x31016000)
    return "s_mov_b32 s16, s{}\n{}\ns_mov_b32 s18, {}\ns_mov_b32 s19, {}\n".format(low, *words)


@pytest.mark.parametrize("arch", FAMILIES)
def test_unaligned_bytes_pass_through_memory_and_lds(arch):
    body = """
        v_lshlrev_b32 v2, 4, v0
        global_load_dwordx4 v[4:7], v2, s[10:11] offset:3
        WAIT
        ds_write_b128 v2, v[4:7] offset:5
        ds_read_b96 v[8:10], v2 offset:5
        ds_read_b32 v11, v2 offset:17
        WAIT
        global_store_dwordx4 v2, v[8:11], s[8:9] offset:1
    """
    size = 2 * 16 * lanes(arch)
    ran = run(build(arch, body, lds=size + 5), size + 1, DATA, waves=2)
    assert np.array_equal(ran.result(dtype=np.uint8)[1:], DATA[3 : size + 3])


@pytest.mark.parametrize(
    ("target", "load", "expected"),
    [
        ("gfx942", "global_load_sbyte", 0xFFFFFF81),
        ("gfx942", "global_load_ushort", 0x9281),
        ("gfx942", "global_load_short_d16_hi", 0x92810000),
        ("gfx942:sramecc-", "global_load_short_d16_hi", 0x92812222),
        ("gfx1250", "global_load_d16_b16", 0x00009281),
        ("gfx1100", "global_load_d16_i8", 0x1111FF81),
        ("gfx1201", "global_load_d16_hi_u8", 0x00812222),
    ],
)
def test_narrow_loads_keep_the_other_half_only_without_ecc(target, load, expected):
    body = f"""
        v_mov_b32 v2, 0x11112222
        v_mov_b32 v3, 0
        {load} v2, v3, s[10:11]
        WAIT
        global_store_dword v3, v2, s[8:9]
    """
    assert run(build(target, body), 4, np.array([0x9281], np.uint16)).result()[0] == expected


@pytest.mark.parametrize("arch", FAMILIES)
def test_wide_buffer_accesses_are_range_checked_word_by_word(arch):
    body = f"""
        {descriptor(arch, 10, 42)}
        v_lshlrev_b32 v2, 4, v0
        s_mov_b32 s4, 0
        buffer_load_dwordx4 v[4:7], v2, s[16:19], s4 offen
        WAIT
        {descriptor(arch, 8, 56)}
        buffer_store_dwordx4 v[4:7], v2, s[16:19], s4 offen
    """
    ran = run(build(arch, body), np.full(16, 9, np.uint32), DATA[:42])
    assert ran.result().tolist() == [*WORDS[:10], 0, 0, 0, 0, 9, 9]


@pytest.mark.parametrize("arch", FAMILIES)
def test_the_scalar_offset_counts_in_the_range_check(arch):
    body = f"""
        {descriptor(arch, 10, 32)}
        s_mov_b32 s4, 8
        buffer_load_dword v2, v1, s[16:19], s4 offen
        WAIT
        global_store_dword v1, v2, s[8:9]
    """
    got = run(build(arch, body), 4 * lanes(arch), DATA).result()
    assert got.tolist() == [*WORDS[2:8], *[0] * (lanes(arch) - 6)]


@pytest.mark.parametrize(("arch", "expected"), [("gfx942", WORDS[1]), ("gfx1100", 0)])
def test_the_immediate_offset_wraps_only_on_gfx9(arch, expected):
    body = f"""
        {descriptor(arch, 10, 32)}
        v_mov_b32 v2, -4
        buffer_load_dword v2, v2, s[16:19], 0 offen offset:8
        WAIT
        global_store_dword v1, v2, s[8:9]
    """
    assert run(build(arch, body), 256, DATA).result()[0] == expected


def test_structured_buffers_count_records():
    body = f"""
        {descriptor("gfx942", 10, 5)}
        s_or_b32 s17, s17, 12 << 16
        buffer_load_dword v2, v0, s[16:19], 0 idxen offset:4
        WAIT
        global_store_dword v1, v2, s[8:9]
    """
    got = run(build("gfx942", body), 256, DATA).result()
    assert got.tolist() == [*WORDS[1:15:3], *[0] * 59]


def test_scalar_loads_stores_and_atomics():
    body = f"""
        {descriptor("gfx942", 10, 8)}
        s_buffer_load_dwordx4 s[20:23], s[16:19], 0
        s_mov_b32 s24, 5
        s_atomic_add s24, s[8:9], 16 glc
        WAIT
        s_store_dwordx4 s[20:23], s[8:9], 0
        s_store_dword s24, s[8:9], 20
        s_dcache_wb
    """
    got = run(build("gfx942", body), np.full(6, 7, np.uint32), DATA).result()
    assert got.tolist() == [*WORDS[:2], 0, 0, 12, 7]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100", "gfx1250"])
def test_flat_addresses_reach_lds_scratch_and_memory(arch):
    private = "src_flat_scratch_base_lo" if arch == "gfx1250" else "src_private_base"
    body = f"""
        s_mov_b64 s[4:5], src_shared_base
        s_mov_b64 s[6:7], {private}
        v_mov_b32 v2, v1
        v_mov_b32 v3, s5
        flat_store_dword v[2:3], v0
        WAIT
        ds_read_b32 v4, v1
        WAIT
        v_mov_b32 v2, 8
        v_mov_b32 v3, s7
        flat_store_dword v[2:3], v4
        WAIT
        scratch_load_dword v5, v2, off
        v_or_b32 v2, s8, v1
        v_mov_b32 v3, s9
        WAIT
        flat_store_dword v[2:3], v5
    """
    code = build(arch, body, lds=512, private_segment_fixed_size=12, enable_private_segment=1)
    count = 2 * lanes(arch)
    assert run(code, 4 * count, waves=2).result().tolist() == list(range(count))


def test_scratch_through_a_swizzled_descriptor_is_private_to_each_lane():
    body = """
        s_load_dwordx2 s[8:9], s[4:5], 0
        s_add_u32 s0, s0, s7
        s_addc_u32 s1, s1, 0
        v_not_b32 v1, v0
        buffer_store_dwordx2 v[0:1], off, s[0:3], 0 offset:4
        buffer_load_dword v2, off, s[0:3], 0 offset:8
        v_lshlrev_b32 v3, 2, v0
        WAIT
        global_store_dword v3, v2, s[8:9]
    """
    options = {"user_sgpr_private_segment_buffer": 1, "private_segment_fixed_size": 12}
    options["system_sgpr_private_segment_wavefront_offset"] = 1
    got = run(build("gfx90a", body, bare=True, **options), 512, waves=2).result(dtype=np.int32)
    assert got.tolist() == [~lane for lane in range(128)]


def test_two_address_lds_instructions_scale_their_offsets():
    body = """
        v_not_b32 v2, v0
        ds_write2st64_b32 v1, v0, v2 offset0:1 offset1:2
        ds_read2_b32 v[4:5], v1 offset0:128 offset1:64
        v_lshlrev_b32 v3, 3, v0
        WAIT
        global_store_dwordx2 v3, v[4:5], s[8:9]
    """
    got = run(build("gfx942", body, lds=768), 512).result(dtype=np.int32).reshape(64, 2)
    assert got.tolist() == [[~lane, lane] for lane in range(64)]


@pytest.mark.parametrize(
    ("arch", "wave_size", "move", "source"),
    [
        ("gfx942", 64, "ds_bpermute_b32 v2, v1, v0 offset:132", lambda lane: (lane + 33) % 64),
        ("gfx942", 64, "ds_permute_b32 v2, v1, v0 offset:4", lambda lane: (lane - 1) % 64),
        ("gfx1100", 64, "ds_bpermute_b32 v2, v1, v0 offset:4", lambda n: n & 32 | (n + 1) % 32),
        ("gfx942", 64, "ds_swizzle_b32 v2, v0 offset:swizzle(SWAP,8)", lambda lane: lane ^ 8),
        ("gfx1201", 32, "ds_swizzle_b32 v2, v0 offset:swizzle(QUAD_PERM,3,2,1,0)", lambda n: n ^ 3),
        ("gfx1201", 32, "ds_swizzle_b32 v2, v0 offset:0xc020", lambda lane: (lane + 1) % 32),
    ],
)
def test_lane_moves(arch, wave_size, move, source):
    code = build(arch, f"{move}\nWAIT\nglobal_store_dword v1, v2, s[8:9]", wave_size=wave_size)
    assert run(code, 4 * wave_size).result().tolist() == [source(n) for n in range(wave_size)]


@pytest.mark.parametrize(
    ("name", "dtype", "operation"),
    [
        ("add_u32", np.uint32, lambda old, new: old + new),
        ("min_i32", np.int32, min),
        ("inc_u32", np.uint32, lambda old, new: 0 if old >= new else old + 1),
        ("dec_u32", np.uint32, lambda old, new: new if old == 0 or old > new else old - 1),
        ("add_f32", np.float32, lambda old, new: old + new),
        ("pk_add_bf16", ml_dtypes.bfloat16, lambda old, new: old + new),
    ],
)
@pytest.mark.parametrize("words", [1, 8])
def test_atomics_take_turns_in_the_order_of_lanes(name, dtype, operation, words):
    body = f"""
        global_load_b32 v2, v1, s[10:11]
        v_and_b32 v3, {4 * words - 4}, v1
        WAIT
        global_atomic_{name} v4, v3, v2, s[8:9] th:TH_ATOMIC_RETURN
        WAIT
        global_store_b32 v1, v4, s[12:13]
    """
    operands = (
        np.random.default_rng(1).integers(-9, 9, 128 // np.dtype(dtype).itemsize).astype(dtype)
    )
    ran = run(build("gfx1201", body), 4 * words, operands, 128)
    memory, found = np.zeros(len(operands) // 32 * words, dtype), []
    with np.errstate(over="ignore"):
        for number, operand in enumerate(operands):
            found.append(memory[number % len(memory)])
            memory[number % len(memory)] = operation(found[-1], operand)
    assert np.array_equal(ran.result(0, dtype), memory)
    assert np.array_equal(ran.result(2, dtype), np.array(found, dtype))


@pytest.mark.parametrize(
    ("arch", "swap"),
    [
        ("gfx942", "ds_cmpst_rtn_b32 v4, v2, v0, v3"),
        ("gfx1100", "ds_cmpstore_rtn_b32 v4, v2, v3, v0"),
    ],
)
def test_compare_and_swap_in_lds_takes_each_generations_operand_order(arch, swap):
    body = f"""
        v_mov_b32 v2, 0
        ds_write_b32 v2, v2
        v_add3_u32 v3, v0, 1, 0
        {swap}
        WAIT
        global_store_dword v1, v4, s[8:9]
    """
    assert run(build(arch, body, lds=4), 4 * lanes(arch)).result().tolist() == list(
        range(lanes(arch))
    )


@pytest.mark.parametrize(
    ("arch", "copy", "width"),
    [
        ("gfx90a", "buffer_load_dword v2, s[16:19], 0 offen offset:16 lds", 4),
        ("gfx950", "buffer_load_dwordx4 v2, s[16:19], 0 offen offset:16 lds", 16),
        ("gfx950", "global_load_lds_dwordx4 v2, s[10:11] offset:16", 16),
    ],
)
def test_direct_loads_land_side_by_side_from_m0(arch, copy, width):
    body = f"""
        {descriptor(arch, 10, 8192)}
        v_xor_b32 v2, 63, v0
        v_mul_u32_u24 v2, {width}, v2
        s_mov_b32 m0, 32
        {copy}
        v_mul_u32_u24 v3, {width}, v0
        WAIT
        ds_read_b32 v4, v3 offset:48
        WAIT
        global_store_dword v1, v4, s[8:9]
    """
    got = run(build(arch, body, lds=2048), 256, DATA).result()
    assert np.array_equal(got, WORDS[4 :: width // 4][:64][::-1])


def test_asynchronous_copies_go_both_ways():
    body = """
        v_lshlrev_b32 v2, 4, v0
        v_xor_b32 v3, 16, v2
        global_load_async_to_lds_b128 v3, v2, s[10:11]
        s_wait_asynccnt 0
        global_store_async_from_lds_b128 v2, v2, s[8:9]
    """
    got = run(build("gfx1250", body, lds=512), 512, DATA).result(dtype=np.uint8)
    assert np.array_equal(got.reshape(16, 2, 16)[:, ::-1].ravel(), DATA[:512])


@pytest.mark.parametrize(
    ("arch", "load"), [("gfx1250", "global_load_tr16_b128"), ("gfx1201", "global_load_tr_b128")]
)
def test_a_transposing_load_turns_each_block_of_eight_lanes(arch, load):
    body = f"""
        v_lshlrev_b32 v2, 4, v0
        {load} v[4:7], v2, s[10:11]
        WAIT
        global_store_b128 v2, v[4:7], s[8:9]
    """
    got = run(build(arch, body), 512, DATA).result(dtype=np.uint16).reshape(4, 8, 8)
    assert np.array_equal(got, DATA[:512].view(np.uint16).reshape(4, 8, 8).transpose(0, 2, 1))


def test_a_huge_buffer_costs_what_is_touched():
    body = """
        v_mov_b32 v3, s9
        v_add_u32 v3, v3, v0
        v_mov_b32 v2, s8
        v_mov_b32 v4, v0
        v_mov_b32 v5, v1
        global_store_dwordx2 v[2:3], v[4:5], off offset:1020
    """
    huge = emu.Buffer(64 << 32)
    ran = run(build("gfx942", body), huge, limits=emu.Limits(memory=1 << 22))
    assert ran.kinds == []
    assert huge.read((63 << 32) + 1020, 8).view(np.uint32).tolist() == [63, 252]
    assert sum(size for _, size in huge.extents()) == 64 * 2048
    assert ran.outcome.traffic[huge] == emu.Traffic(read=0, written=512)


@given(st.lists(st.tuples(st.integers(0, 5000), st.binary(max_size=3000)), max_size=6))
def test_a_sparse_buffer_reads_back_like_a_dense_one(writes):
    start = (1 << 35) - 777
    sparse, dense = emu.Buffer(1 << 36), bytearray(8000)
    for offset, data in writes:
        sparse.write(start + offset, data)
        dense[offset : offset + len(data)] = data
    assert sparse.read(start, 8000).tobytes() == dense


def test_a_buffer_can_point_at_another():
    body = """
        s_load_dwordx2 s[4:5], s[10:11], 8
        WAIT
        global_load_dword v2, v1, s[4:5]
        WAIT
        global_store_dword v1, v2, s[8:9]
    """
    table = emu.Buffer(16)
    table.write_pointer(8, emu.Buffer.from_bytes(DATA), 40)
    assert np.array_equal(run(build("gfx942", body), 256, table).result(), WORDS[10:74])
