"""Allocation, judged by running a program both ways: every read must see the same write."""

import random

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gemmsmith.ir.program import Block, Instruction, Label, Program
from gemmsmith.ir.registers import File, Reg, Virtual
from gemmsmith.isa.targets import find_target
from gemmsmith.passes.lowering.allocate import OutOfRegistersError, allocate

ROOMY = dict.fromkeys(File, 1024)
seeds = st.randoms(use_true_random=True)


class RandomProgram:
    """Instructions write their first operand and read the others."""

    def __init__(self, rng, sizes, *, structured):
        self.rng, self.sizes, self.structured = rng, sizes, structured
        self.blocks = [Block()]
        self.given = [Virtual(File.VGPR, 1, fixed=0), Virtual(File.VGPR, 1, fixed=1)]
        self.carried, self.loops = set(), []
        self.write_code(list(self.given), depth=0)
        self.program = Program("test", find_target("gfx1250"), self.blocks)
        self.virtual = {each: each.operands for each in self.program.instructions()}

    def new(self):
        size = self.rng.choice(self.sizes)
        file = self.rng.choice([File.VGPR, File.VGPR, File.SGPR]) if self.structured else File.VGPR
        return Virtual(file, size, align=self.rng.choice([a for a in (1, 2, 4) if a <= size]))

    def some_of(self, visible):
        value = self.rng.choice(visible[-6:] if self.rng.random() < 0.7 else visible)
        first = self.rng.randrange(value.size)
        return value.whole.part(first, self.rng.randint(1, value.size - first))

    def branch(self, label):
        self.blocks[-1].instructions.append(Instruction("branch", (Label(label),)))
        self.blocks.append(Block())

    def write_code(self, visible, depth):
        for _ in range(self.rng.randint(2, 6 if depth else 40)):
            roll, label = self.rng.random(), f"label{len(self.blocks)}"
            nests = self.structured and depth < 3
            if nests and roll < 0.1:
                self.blocks.append(Block(label))
                self.loops.append(label)
                self.write_code(visible, depth + 1)
                self.branch(f"{label}_done")
                # It is first named inside the loop, perhaps by a read of the last turn's write.
                value = self.new()
                self.carried |= {(value, top) for top in self.loops}
                self.write_code([*visible, *[value] * 3], depth + 1)
                self.branch(self.loops.pop())
                self.blocks.append(Block(f"{label}_done"))
            elif nests and roll < 0.2:
                self.branch(label)
                self.write_code(list(visible), depth + 1)
                self.blocks.append(Block(label))
            else:
                sources = [self.some_of(visible) for _ in range(self.rng.randint(0, 2))]
                result = self.new().whole if roll < 0.7 else self.some_of(visible)
                visible += [result.virtual] * (roll < 0.7)
                self.blocks[-1].instructions.append(Instruction("op", (result, *sources)))

    def path(self):
        """The instructions of one run, with branches taken at random."""
        numbers = {block.label: number for number, block in enumerate(self.blocks)}
        at = steps = 0
        while at < len(self.blocks) and steps < 300:
            block, at, steps = self.blocks[at], at + 1, steps + 1
            for instruction in block.instructions:
                if instruction.mnemonic == "op":
                    yield instruction
                elif self.rng.random() < 0.45:
                    at = numbers[instruction.operands[0].name]

    def check(self, limits):
        meant = {(value, 0): value for value in self.given}
        held = {(value.file, value.fixed): value for value in self.given}
        for time, instruction in enumerate(self.path()):
            result, *sources = zip(self.virtual[instruction], instruction.operands, strict=True)
            for before, after in (*sources, result):
                assert (after.file, after.size, after.virtual) == (before.file, before.size, None)
                assert (after.start - before.start) % before.virtual.align == 0
                assert after.start + after.size <= limits[after.file]
                for index in range(before.size):
                    name, place = (
                        (before.virtual, before.start + index),
                        (after.file, after.start + index),
                    )
                    if after is result[1] and before is result[0]:
                        meant[name] = held[place] = time, index
                    elif name in meant:
                        assert held[place] == meant[name]


@given(seeds)
def test_every_read_sees_its_write(rng):
    case = RandomProgram(rng, [1, 1, 1, 2, 3, 4, 8, 32], structured=True)
    allocate(case.program, ROOMY, case.carried)
    for _ in range(3):
        case.check(ROOMY)


@given(seeds)
def test_a_tight_limit_is_met_or_refused(rng):
    case = RandomProgram(rng, [1, 1, 2, 4], structured=True)
    with pytest.raises(OutOfRegistersError) as refusal:
        allocate(case.program, ROOMY | {File.VGPR: 0}, case.carried)
    limits = ROOMY | {File.VGPR: refusal.value.need}
    allocate(case.program, limits, case.carried)
    case.check(limits)


def most_alive(case):
    """At an instruction: the values that it, or both an earlier and a later one, name."""
    named = [{operand.virtual for operand in operands} for operands in case.virtual.values()]
    return max(
        len(set(case.given).union(*named[: at + 1]) & set().union(*named[at:]))
        for at in range(len(named))
    )


@given(seeds)
@example(random.Random(564))  # Packing the peak first leaves a hole here.
def test_exactly_the_limit_works_and_one_register_too_many_is_refused(rng):
    case = RandomProgram(rng, [1], structured=False)
    need = most_alive(case)
    if need <= len(case.given):
        return
    with pytest.raises(OutOfRegistersError, match=f"needs {need} vector .* limit is {need - 1}"):
        allocate(case.program, {File.VGPR: need - 1})
    allocate(case.program, {File.VGPR: need})
    case.check({File.VGPR: need})


def test_the_checker_notices_two_values_in_one_register():
    case = RandomProgram(random.Random(0), [1], structured=False)
    for instruction in case.program.instructions():
        instruction.operands = tuple(Reg(File.VGPR, 0) for _ in instruction.operands)
    with pytest.raises((AssertionError, KeyError)):
        case.check(ROOMY)


def test_banks_names_and_operand_modifiers_are_kept():
    values = [Virtual(File.VGPR, 4, "tile", bank=bank) for bank in (2, 0)]
    use = Instruction("op", (values[0].whole.part(1), values[1].whole._replace(form="-{}")))
    program = Program("test", find_target("gfx1250"), [Block(None, [use])])
    allocate(program, ROOMY)
    assert [(reg.start, reg.symbol.name, reg.form) for reg in use.operands] == [
        (513, "v_tile", ""),
        (0, "v_tile_2", "-{}"),
    ]
