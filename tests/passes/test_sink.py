import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmsmith.ir.program import Block, Instruction
from gemmsmith.ir.registers import File, Virtual
from gemmsmith.isa.targets import find_target
from gemmsmith.passes.lowering.sink import sink

GFX942 = find_target("gfx942")


def new():
    return Virtual(File.VGPR, 1).whole


def stored(code):
    """What each store is given, as an expression."""
    values, stores = {}, []
    for each in code:
        inputs = [values.get(operand, operand) for operand in each.operands[1:]]
        if each.mnemonic == "ds_write_b32":
            stores.append(inputs[0])
        elif each.mnemonic == "v_mov_b32":
            values[each.operands[0]] = inputs[0]
        else:
            values[each.operands[0]] = hash((each.mnemonic, *inputs))
    return stores


@given(st.randoms(use_true_random=True))
def test_every_store_gets_the_same_value(rng):
    address, variables = new(), [new() for _ in range(3)]
    known, code = list(variables), []
    for _ in range(60):
        first, second, into = rng.choice(known), rng.choice(known), rng.choice(variables)
        made = [
            Instruction("v_sub_f32", (new(), first, second)),
            Instruction("v_mul_f32", (new(), first, second)),
            Instruction("v_mov_b32", (into, known[-1])),
            Instruction("ds_write_b32", (address, first)),
        ]
        code.append(rng.choice(made))
        known += [code[-1].operands[0]] * (code[-1] in made[:2])
    code += [Instruction("ds_write_b32", (address, each)) for each in variables]
    movable = {each for each in code if each.mnemonic.startswith("v_") and rng.random() < 0.9}
    before, block = stored(code), Block(instructions=code)
    sink([block], movable, GFX942)
    assert stored(block.instructions) == before


@pytest.mark.sweep
def test_a_few_elements_at_a_time_go_through_a_chain_of_operations():
    tiles = [[new() for _ in range(64)] for _ in range(4)]
    code = [
        Instruction("v_exp_f32", pair)
        for results, inputs in zip(tiles[1:], tiles, strict=False)
        for pair in zip(results, inputs, strict=True)
    ]
    block = Block(instructions=list(code))
    sink([block], set(code), GFX942)
    made = {each.operands[0]: place for place, each in enumerate(block.instructions)}
    waits = [made[each.operands[0]] - made[each.operands[1]] for each in code[64:]]
    assert max(waits) <= 4 and sum(wait < 3 for wait in waits) <= 2
