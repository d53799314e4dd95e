"""Loads and stores of every kind of place."""

import numpy as np
import pytest

from gemmsmith import emu
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.registers import File
from gemmsmith.lang import Buffer, Global, Kind, Scalar, load_pair
from gemmsmith.lang.ragged import Vector, load_ragged, store_ragged
from tests.support.language import every_family, kernel, mnemonics, mostly_in_sweep, run

SLOT = 64
"""Bytes that each thread has of each row."""
ROW = 64 * SLOT
SIZES = [*range(1, 21), 23, 28, 32, 47]
FILL = 0xEE
KINDS = ["global", "per-lane pointer", "buffer", "lds"]


def noise(*shape):
    return np.random.default_rng(1).integers(1, 256, shape, np.uint8)


def place_in(k, kind, name):
    pointer, lanes = k.arguments[name], k.thread * SLOT
    if kind == "buffer":
        return Buffer(pointer).at(lanes)
    return Global(pointer + lanes) if kind == "per-lane pointer" else Global(pointer, lanes)


class Bench:
    """Steps that each read a thread's slot of `source` and write one of a row of FILL."""

    def __init__(self, family):
        self.k = k = kernel(family, source="pointer", result="pointer")
        self.source, self.expected = noise(64, SLOT), []
        self._lds = [k.shared(ROW, name).at(k.thread * SLOT) for name in ("source", "result")]
        place_in(k, "global", "source").move_to(self._lds[0], SLOT)

    def step(self, kind, act):
        """`act(source, result)` writes the code. Fill in the row that this returns."""
        k, row = self.k, ROW * len(self.expected)
        with k.scope():
            if kind == "lds":
                result = place_in(k, "global", "result") + row
                result.move_to(self._lds[1], SLOT)
                act(*self._lds)
                self._lds[1].move_to(result, SLOT)
            else:
                act(place_in(k, kind, "source"), place_in(k, kind, "result") + row)
        self.expected.append(np.full((64, SLOT), FILL, np.uint8))
        return self.expected[-1]

    def check(self):
        result = np.full((len(self.expected), 64, SLOT), FILL, np.uint8)
        run(self.k, source=self.source, result=result)
        np.testing.assert_array_equal(result, self.expected)


@mostly_in_sweep("gfx950")
def test_any_byte_count_at_any_offset(family):
    bench = Bench(family)
    for number, kind in enumerate(KINDS):
        for size in SIZES:
            start, end = (size + number) % 5, size * 3 % 7
            row = bench.step(kind, lambda a, b: (a + start).move_to(b + end, size))  # noqa: B023
            row[:, end : end + size] = bench.source[:, start : start + size]
    bench.check()


@mostly_in_sweep("gfx908", "gfx1201")
@pytest.mark.sweep
def test_short_loads_high_halves_and_pairs(family):
    bench = Bench(family)
    k, source = bench.k, bench.source

    def load_high(a, b, size):
        word = k.variable(a.load(4))
        b.store((a + 8).load(size, into=word, high=True))

    for kind in KINDS:
        for size in (1, 2, 3, 5, 7):
            row = bench.step(kind, lambda a, b, size=size: b.store(a.load(size)))
            row[:, : size + -size % 4] = 0
            row[:, :size] = source[:, :size]
        for size in (1, 2):
            row = bench.step(kind, lambda a, b, size=size: load_high(a, b, size))
            row[:, :4] = np.c_[source[:, :2], source[:, 8], source[:, 9] * (size == 2)]
            row = bench.step(kind, lambda a, b, size=size: b.store(a.load(4), size, high=True))
            row[:, :size] = source[:, 2 : 2 + size]
        row = bench.step(kind, lambda a, b: b.store(load_pair(a + 10, a + 4)))
        row[:, :4] = source[:, [10, 11, 4, 5]]
        row = bench.step(kind, lambda a, b: b.store_pair((a + 8).load(4), a.load(4)))
        row[:, :4] = source[:, [8, 9, 0, 1]]
        bench.step(kind, lambda a, b: b.store(0x0403_0201, 3))[:, :3] = 1, 2, 3
    bench.check()


@pytest.mark.parametrize("family", ["gfx908", "gfx942", "gfx1250"])
def test_registers_that_no_one_operand_can_name(family):
    bench = Bench(family)
    k = bench.k

    def through(a, b, file, first):
        registers = k.registers(8, file=file).part(first, 6)
        b.store(a.load(24, into=registers))

    for kind in ("global", "lds"):
        for file in (File.VGPR, File.AGPR)[: 1 + bool(k.target.agprs)]:
            for first in (0, 1):
                row = bench.step(kind, lambda a, b: through(a, b, file, first))  # noqa: B023
                row[:, :24] = bench.source[:, :24]
    bench.check()


def test_the_widest_instructions_are_used():
    k = kernel("gfx1100", p="pointer")
    k.hoist_loads = False
    lds = k.shared(8192, "tile")
    Global(k.arguments["p"], k.thread * 64).move_to(lds.at(k.thread * 64), 31)
    lds.at(k.thread * 8).load(16)
    lds.at(k.variable(0), align=4).load(8)
    Scalar(k.arguments["p"]).load(124)
    moves = [name for name in mnemonics(k) if "load" in name or "store" in name]
    assert moves[1:] == [
        *(f"global_load_{suffix}" for suffix in ("b128", "b96", "u16", "u8")),
        *(f"ds_store_{suffix}" for suffix in ("b128", "b96", "b16", "b8_d16_hi")),
        *["ds_load_b64"] * 2,
        *["ds_load_b32"] * 2,
        *(f"s_load_b{bits}" for bits in (512, 256, 128, 64, 32)),
    ]


OFFSETS = [2044, 2048, 4092, 4096, 70_000, (1 << 20) + 8, (1 << 23) - 4, 1 << 23, (1 << 31) - 4096]


@mostly_in_sweep("gfx942", "gfx1030", "gfx1100", "gfx1250")
def test_offsets_too_large_for_an_instruction(family):
    k = kernel(family, far="pointer", result="pointer")
    far, lanes, middle = k.arguments["far"], k.thread * 4, 1 << 32
    behind = [-4, -2052, -4096, -4100, -(1 << 23) - 4, -middle]
    places = [
        *((Global(far, lanes) + at, at, 4) for at in [*OFFSETS, middle + 4096]),
        *((Global(far + lanes) + at, at, 4) for at in [*OFFSETS, middle + 4096]),
        *((Global(far + middle, lanes) + at, middle + at, 4) for at in behind),
        *((Buffer(far).at(lanes) + at, at, 4) for at in OFFSETS),
        *((Buffer(far).at(lanes + 8192) + -at, 8192 - at, 4) for at in (4, 8192)),
        *((Scalar(far) + at, at, 0) for at in [*OFFSETS, middle + 4096]),
        *((Scalar(far + middle) + at, middle + at, 0) for at in behind),
        (Global(far, lanes + (1 << 31)), 1 << 31, 4),
        (Global(far + middle, (lanes - 4096).signed), middle - 4096, 4),
    ]
    memory = emu.Buffer(middle + 8192)
    for number, (place, at, _) in enumerate(places):
        memory.write(at, (np.arange(at, at + 256, 4) % 1_000_003).astype(np.uint32))
        with k.scope():
            place.move_to(Global(k.arguments["result"], lanes) + 256 * number, 4)
    result = np.zeros((len(places), 64), np.uint32)
    run(k, far=memory, result=result)
    expected = [(at + step * np.arange(64)) % 1_000_003 for _, at, step in places]
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("family", ["gfx950", "gfx1250"])
def test_lds_past_the_reach_of_an_offset(family):
    k = kernel(family, result="pointer")
    lds, lanes = k.shared(150_000, "large"), k.thread * 4
    starts = [0, 65_400, 65_800, 140_000]
    for start in starts:
        (lds.at(lanes) + start).store(k.thread + start)
    for number, start in enumerate(starts):
        place = lds.at(lanes + (start + 8)) + -8
        place.move_to(Global(k.arguments["result"], lanes) + 256 * number, 4)
    result = np.zeros((len(starts), 64), np.uint32)
    run(k, result=result)
    np.testing.assert_array_equal(result, np.add.outer(starts, np.arange(64)))


@mostly_in_sweep("gfx90a", "gfx1030", "gfx1201")
def test_scalar_loads(family):
    k = kernel(family, source="pointer", result="pointer")
    sizes, source = [4, 8, 12, 20, 28, 64, 100], noise(128)
    expected = np.zeros((len(sizes), 64, 128), np.uint8)
    for number, size in enumerate(sizes):
        policy = "device" if number % 2 else None
        value = (Scalar(k.arguments["source"]) + 4 * number).load(size, policy=policy)
        assert value.uniform
        (Global(k.arguments["result"], k.thread * 128) + 64 * 128 * number).store(value)
        expected[number, :, :size] = source[4 * number :][:size]
    result = np.zeros_like(expected)
    run(k, source=source, result=result)
    np.testing.assert_array_equal(result, expected)


@every_family
def test_scalar_stores_work_or_are_refused(family):
    k = kernel(family, source="pointer", result="pointer")
    start, end = Scalar(k.arguments["source"]), Scalar(k.arguments["result"])
    if not family.startswith("gfx9"):
        with pytest.raises(GemmsmithError, match=r"has no scalar stores\. Store through Global"):
            start.move_to(end, 4)
        return
    start.move_to(end, 60)
    (end + 60).store_pair(start.load(4), (start + 4).load(4))
    (end + 64).store(start.load(4), policy="device")
    source, result = noise(60), np.zeros(68, np.uint8)
    run(k, source=source, result=result)
    np.testing.assert_array_equal(result, np.r_[source, source[[0, 1, 4, 5]], source[:4]])


@pytest.mark.parametrize(
    ("family", "modifiers"),
    [
        ("gfx90a", ["glc slc", "glc", "glc"]),
        ("gfx942", ["nt", "sc1", "sc0 sc1"]),
        ("gfx1030", ["slc", "glc dlc", "glc dlc"]),
        ("gfx1100", ["slc dlc", "glc", "glc"]),
        ("gfx1201", ["th:TH_LOAD_NT", "scope:SCOPE_DEV", "scope:SCOPE_SYS"]),
        ("gfx1250", ["th:TH_LOAD_NT", "scope:SCOPE_DEV", "scope:SCOPE_SYS"]),
    ],
)
def test_cache_policies(family, modifiers):
    bench = Bench(family)
    for kind in ("global", "buffer"):
        for name in ("streaming", "device", "system"):
            row = bench.step(kind, lambda a, b, p=name: b.store(a.load(8, policy=p), policy=p))
            row[:, :8] = bench.source[:, :8]
    bench.check()
    code = bench.k.program().instructions()
    pairs = ("l_load_dwordx2", "r_load_dwordx2", "l_load_b64", "r_load_b64")
    loads = [each for each in code if each.mnemonic.endswith(pairs)]
    assert [" ".join(each.modifiers).removeprefix("offen ") for each in loads] == modifiers * 2


@mostly_in_sweep("gfx942", "gfx1100", "gfx1250")
@pytest.mark.parametrize("size_is_constant", [True, False])
def test_a_buffer_stops_at_its_size(family, size_is_constant):
    k = kernel(family, source="pointer", result="pointer", size="u32", back="i32")
    size = 148 if size_is_constant else k.arguments["size"]
    source, lanes = Buffer(k.arguments["source"], size), k.thread * 4
    result = Global(k.arguments["result"], lanes)
    source.at(lanes).move_to(result, 4)
    source.empty_unless(k.arguments["size"] == 0)
    source.at(lanes).move_to(result + 256, 4)
    source.empty_unless(k.arguments["size"] != 0)
    source.advance(16)
    source.advance(k.arguments["back"])
    source.at(lanes).move_to(result + 512, 4)
    Buffer(k.arguments["result"] + 768, size).at(lanes).store(7)
    numbers, actual = np.arange(1, 40, dtype=np.uint32), np.ones((4, 64), np.uint32)
    run(k, source=numbers, result=actual, size=148, back=-8)
    expected = np.zeros((4, 64))
    expected[0, :37], expected[2, :37], expected[3] = numbers[:37], numbers[2:], [7] * 37 + [1] * 27
    np.testing.assert_array_equal(actual, expected)


@mostly_in_sweep("gfx942", "gfx1100-w64")
def test_ragged_loads_and_stores_stop_at_each_lanes_end(family):
    k = kernel(family, source="pointer", loaded="pointer", stored="pointer")
    shapes = [(16, 1), (16, 2), (16, 4), (16, 16), (12, 1), (8, 2), (4, 1), (2, 1), (1, 1)]
    source = noise(64, SLOT)
    expected = np.full((2, len(shapes), 64, SLOT), FILL, np.uint8)
    for number, (size, granule) in enumerate(shapes):
        with k.scope():
            left, exists = ((k.thread % 21 - 2) * granule).signed, k.thread % 5 != 0
            data = k.registers(-(-size // 4))
            data.set(0)
            start = place_in(k, "global", "source")
            load_ragged(k, [Vector(start, data, left, exists)], size, granule)
            (place_in(k, "global", "loaded") + ROW * number).store(data, size)
            end = place_in(k, "global", "stored") + ROW * number
            store_ragged(k, [Vector(end, start.load(size), left, exists)], size, granule)
        expected[0, number, :, :size] = 0
        for thread in range(64):
            count = min(max((thread % 21 - 2) * granule, 0), size) * (thread % 5 != 0)
            expected[:, number, thread, :count] = source[thread, :count]
    loaded, stored = np.full_like(expected, FILL)
    run(k, source=source, loaded=loaded, stored=stored)
    np.testing.assert_array_equal([loaded, stored], expected)


@pytest.mark.parametrize("length", [1, 19, 1022])
def test_a_ragged_copy_touches_no_byte_past_an_array(length):
    k = kernel(source="pointer", result="pointer", length="u32")
    lanes, data = k.thread * 16, k.registers(4)
    left = (k.arguments["length"] - lanes).signed
    load_ragged(k, [Vector(Global(k.arguments["source"], lanes), data, left)], 16, 1)
    store_ragged(k, [Vector(Global(k.arguments["result"], lanes), data, left)], 16, 1)
    source, result = noise(length), np.zeros(length, np.uint8)
    run(k, source=source, result=result, length=length)
    np.testing.assert_array_equal(result, source)


def test_a_ragged_store_under_a_mask_leaves_other_lanes_off():
    k = kernel(result="pointer")
    vector = Vector(
        Global(k.arguments["result"], k.thread * 4), k.thread, k.constant(4), k.lane < 9
    )
    with k.when(k.lane >= 3):
        store_ragged(k, [vector], 4, 4)
    result = np.zeros(64, np.uint32)
    run(k, result=result)
    assert result.nonzero()[0].tolist() == [3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda k, p: Global(k.thread), "takes a u64 address"),
        (lambda k, p: Global(p).load(0), "cannot load 0 bytes"),
        (lambda k, p: Global(p).load(8, into=k.registers(1)), "8 bytes with 1 registers"),
        (lambda k, p: Global(p).load(4, into=k.thread), "computed value cannot be changed"),
        (lambda k, p: Global(p).load(4, into=k.variable(0)), "per_lane=True"),
        (lambda k, p: Global(p).load(2, high=True), "high half takes 1 or 2 bytes, `into`"),
        (lambda k, p: Global(p).load("f16"), "unknown kind 'f16'"),
        (lambda k, p: Global(p).store(k.thread, 8), "8 bytes with 1 registers"),
        (lambda k, p: Global(p).store(k.thread, 4, high=True), "high half takes 1 or 2"),
        (lambda k, p: Global(p).load(4, policy="stream"), "Did you mean streaming"),
        (lambda k, p: Scalar(p + k.thread), "one address for the whole wave"),
        (lambda k, p: Scalar(p).load(6), "Use multiples of 4"),
        (lambda k, p: (Scalar(p) + 2).load(4), "at offset 2"),
        (lambda k, p: Scalar(p).load(4, policy="streaming"), "no 'streaming' policy"),
        (lambda k, p: Scalar(p).store(k.thread), "uniform values only"),
        (lambda k, p: Buffer(p + k.thread), "one address for the whole wave"),
        (lambda k, p: Buffer(p, 1 << 32), "cannot have 4,294,967,296 bytes"),
        (lambda k, p: Buffer(p).at(1 << 32), "no offset 4,294,967,296"),
        (lambda k, p: Buffer(p).at(p), "32-bit integer offset"),
        (lambda k, p: Buffer(p).advance(k.thread), "uniform distance"),
        (lambda k, p: Buffer(p).empty_unless(k.thread > 0), "uniform condition"),
        (lambda k, p: k.shared(16, "x").load(4, policy="device"), "LDS is not cached"),
        (lambda k, p: k.shared(16, "x").at(k.thread.to(Kind.F32)), "32-bit integer offset"),
        (lambda k, p: k.shared(65_537, "x"), "65,537 bytes of LDS and gfx942 has 65,536"),
    ],
)
def test_refusals(act, message):
    k = kernel(p="pointer")
    with pytest.raises(GemmsmithError, match=message):
        act(k, k.arguments["p"])
