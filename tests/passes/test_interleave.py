"""Interleaving, judged by what each test instruction is declared to read and write."""

from itertools import combinations, groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmsmith.ir.program import Block, Instruction, Label
from gemmsmith.ir.registers import EXEC_LO, M0, File, Reg, Virtual
from gemmsmith.isa.targets import find_target
from gemmsmith.passes.lowering.interleave import interleave

GFX950 = find_target("gfx950")
MFMA = "v_mfma_f32_16x16x16_f16"


def cells(*registers):
    return {(r.virtual or r.file, r.start + n) for r in registers for n in range(r.size)}


def random_code(rng, whole):
    """Instructions, each with what it reads and what it writes."""

    def vector(size=1):
        return whole.part(rng.randrange(whole.size // size) * size, size)

    for _ in range(rng.randint(0, 60)):
        a, b, wide, scalar = vector(), vector(), vector(4), Reg(File.SGPR, rng.randrange(3))
        mnemonic, operands, reads, writes = rng.choice(
            [
                *[("v_fmac_f32", (a, scalar, b), (a, scalar, b), (a,))] * 8,
                ("v_mov_b32", (a, b), (b,), (a,)),
                *[("ds_load_b128", (wide, a), (a,), (wide,))] * 3,
                ("ds_store_b128", (a, wide), (a, wide), ()),
                ("global_load_b32", (a, b, Reg(File.SGPR, 8, 2)), (b,), (a,)),
                ("s_mov_b32", (scalar, 1), (), (scalar,)),
                ("s_mov_b32", (M0, 1), (), (M0,)),
                ("s_mov_b32", (EXEC_LO, 1), (), (EXEC_LO,)),
                ("s_barrier_wait", (-1,), (), ()),
            ]
        )
        lanes = () if mnemonic.startswith("s_") else (EXEC_LO,)
        yield Instruction(mnemonic, operands), cells(*reads, *lanes), cells(*writes)


@given(st.randoms(use_true_random=True), st.sampled_from(["gfx1201", "gfx1250"]), st.booleans())
def test_dependences_and_the_order_of_each_stream_survive(rng, arch, allocated):
    whole = Reg(File.VGPR, 0, 48) if allocated else Virtual(File.VGPR, 48).whole
    declared = list(random_code(rng, whole))
    code = [each[0] for each in declared] + [Instruction("s_cbranch_scc1", (Label("top"),))]
    spine = {each for each in code if each.mnemonic == "v_fmac_f32"}
    block = Block("top", list(code))
    wishes = {each: rng.random() for each in code}
    interleave(block, dict.fromkeys(spine, 0), wishes, find_target(arch))

    assert sorted(block.instructions, key=spine.__contains__) == sorted(
        code, key=spine.__contains__
    )
    assert block.instructions[-1] is code[-1]
    place = {instruction: number for number, instruction in enumerate(block.instructions)}
    for (first, reads, writes), (second, later_reads, later_writes) in combinations(declared, 2):
        if writes & (later_reads | later_writes) or reads & later_writes:
            assert place[first] < place[second]


def multiplies(count):
    a, b = Reg(File.VGPR, 0, 2), Reg(File.VGPR, 2, 2)
    sums = [Reg(File.AGPR, 4 * number, 4) for number in range(count)]
    return [Instruction(MFMA, (each, a, b, each)) for each in sums]


def interleaved(code):
    """The other instructions wish to be evenly spread."""
    block, rest = Block(None, code), [each for each in code if each.mnemonic != MFMA]
    wishes = {each: (number + 0.5) / len(rest) for number, each in enumerate(rest)}
    interleave(block, dict.fromkeys(set(code) - set(rest), 0), wishes, GFX950)
    return block.instructions


def load(first):
    return Instruction("ds_read_b64", (Reg(File.VGPR, first, 2), Reg(File.VGPR, 100)))


def test_independent_loads_are_spread_evenly():
    code = interleaved([load(10 + 2 * number) for number in range(8)] + multiplies(32))
    runs = [(name, len(list(run))) for name, run in groupby(each.mnemonic for each in code)]
    assert [count for name, count in runs if name != MFMA] == [1] * 8
    assert max(count for _, count in runs) <= 5


def test_a_load_goes_well_ahead_of_the_multiply_that_needs_it():
    needed, spine = load(10), multiplies(32)
    spine[24].operands = (spine[24].operands[0], needed.operands[0], *spine[24].operands[2:])
    others = [load(20 + 2 * number) for number in range(7)]
    code = interleaved([*spine[:24], *others, needed, *spine[24:]])
    assert code.index(spine[24]) - code.index(needed) > 4


def test_a_multiply_parts_a_write_of_m0_from_its_load():
    operands = Reg(File.VGPR, 100), Reg(File.SGPR, 4, 4), 0
    rest = []
    for number in range(8):
        rest.append(Instruction("s_mov_b32", (M0, 1024 * number)))
        rest.append(Instruction("buffer_load_dwordx4", operands, ("offen", "lds")))
    code = interleaved(rest + multiplies(32))
    assert [code[code.index(write) + 1].mnemonic for write in rest[2::2]] == [MFMA] * 7


@pytest.mark.parametrize(("words", "places"), [(4, [8, 10, 12, 14]), (2, [8, 9, 10, 12])])
def test_instructions_that_wish_for_one_gap_share_out_the_next_ones(words, places):
    spine, address = multiplies(64), Reg(File.VGPR, 100)
    into = (Reg(File.VGPR, 12 + words * number, words) for number in range(4))
    loads = [Instruction(f"ds_read_b{32 * words}", (each, address)) for each in into]
    block = Block(None, loads + spine)
    interleave(block, dict.fromkeys(spine, 0), dict.fromkeys(loads, 0.125), GFX950)
    assert [block.instructions.index(each) for each in loads] == places
