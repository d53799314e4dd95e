"""Move instructions up a block, past reuses of their registers, and then find them others.

A web is the values that operands tie together: a result, and each run of registers that is named
with it. A web that the block neither receives nor hands on may lie anywhere, so it gets bits of its
own in the masks, and only true dependences are left. All lanes must be on throughout the block.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gemmsmith.asm.descriptor import RegisterCounts
from gemmsmith.ir.banks import banks_needed
from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.program import Instruction
from gemmsmith.ir.registers import BANK_SIZE, FIRST_BIT, MASK_BITS, SCALARS, VECTORS, File, Reg
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit

_PAIRED_STEP = 4
"""The halves of a dual-issue pair must keep their registers' numbers modulo this."""


@dataclass(eq=False)
class _Value:
    """What one register holds between two writes."""

    bit: int
    file: File
    source: Instruction | None
    users: list[Instruction] = field(default_factory=list)
    is_kept: bool = False
    """Whether it is needed after the block."""
    leader: "_Value | None" = None

    @property
    def root(self) -> "_Value":
        value = self
        while value.leader:
            value.leader = value.leader.leader or value.leader
            value = value.leader
        return value


@dataclass(eq=False)
class _Web:
    values: list[_Value] = field(default_factory=list)
    is_fixed: bool = False
    step: int = 1


class Masks(NamedTuple):
    reads: int
    writes: int


class Renaming:
    def __init__(
        self, code: Sequence[Instruction], live: int, most: RegisterCounts, target: Target
    ) -> None:
        """`live` is what is needed after the code, and `most` the registers that it may use."""
        self.target, self.most = target, most
        self._named: dict[Instruction, list[list[_Value]]] = {}
        """For each vector operand in turn, its values."""
        current: dict[int, _Value] = {}
        values: list[_Value] = []
        for instruction in code:
            self._note(instruction, current, values)
        for bit, value in current.items():
            value.is_kept = bool(live >> bit & 1)
        self._untouched = [bit for bit in _bits(live & VECTORS) if bit not in current]
        self._webs: dict[_Value, _Web] = defaultdict(_Web)
        for value in values:
            web = self._webs[value.root]
            web.values.append(value)
            web.is_fixed |= value.is_kept or value.source is None
        for instruction in code:
            self._constrain(instruction)
        self.masks = self._masks(code, values)

    def _note(
        self, instruction: Instruction, current: dict[int, _Value], values: list[_Value]
    ) -> None:
        operands = list(_vector_operands(instruction, self.target))
        named: list[list[_Value]] = [[] for _ in operands]
        before = {}
        for own, (register, is_read, _) in zip(named, operands, strict=True):
            for bit in _bits(register.mask) if is_read else ():
                if bit not in current:
                    values.append(current.setdefault(bit, _Value(bit, register.file, None)))
                before[bit] = current[bit]
                current[bit].users.append(instruction)
                own.append(current[bit])
        for own, (register, _, is_written) in zip(named, operands, strict=True):
            for bit in _bits(register.mask) if is_written else ():
                current[bit] = _Value(bit, register.file, instruction)
                values.append(current[bit])
                # A result that replaces a source goes on doing so, which is known to be allowed.
                own += [current[bit], before[bit]] if bit in before else [current[bit]]
        for own in named:
            for value in own:
                if value.root is not own[0].root:
                    value.root.leader = own[0].root
        self._named[instruction] = named

    def _constrain(self, instruction: Instruction) -> None:
        aligned = Feature.ALIGNED_TUPLES in self.target.features
        operands = _vector_operands(instruction, self.target)
        for own, (register, _, _) in zip(self._named[instruction], operands, strict=True):
            web = self._webs[own[0].root]
            step = _PAIRED_STEP if instruction.partner else 1 + (aligned and register.size > 1)
            web.step = max(web.step, step)
            # Short encodings reach few registers' halves, and gfx90a misreads some shift amounts.
            is_shift = "rev_" in instruction.mnemonic and "64" in instruction.mnemonic[:-3]
            is_half = "16" in instruction.mnemonic and instruction.mnemonic.endswith("_e32")
            has_halves = register.form.endswith((".l", ".h"))
            web.is_fixed |= has_halves or (is_half and self.target.wave_sizes[0] == 32)
            web.is_fixed |= is_shift and self.target.agprs > 0

    def _masks(self, code: Sequence[Instruction], values: list[_Value]) -> dict[Instruction, Masks]:
        reads = {each: effects(each, self.target).read_mask & SCALARS for each in code}
        writes = {each: effects(each, self.target).write_mask & SCALARS for each in code}
        places: dict[tuple[_Value, int], int] = {}
        for value in values:
            bit = value.bit
            if not self._webs[value.root].is_fixed:
                bit = places.setdefault((value.root, bit), MASK_BITS + len(places))
            if value.source:
                writes[value.source] |= 1 << bit
            for user in value.users:
                reads[user] |= 1 << bit
        return {each: Masks(reads[each], writes[each]) for each in code}

    def hoisted(
        self,
        order: list[Instruction],
        instruction: Instruction,
        floor: int,
        is_fence: Callable[[Effects], bool],
    ) -> list[Instruction]:
        """With the instruction as near place `floor` as it can go, and its address's arithmetic."""
        place = order.index(instruction)
        (reads, writes), moving = self.masks[instruction], [instruction]
        top = place
        while top > floor:
            other = order[top - 1]
            found, masks = effects(other, self.target), self.masks[other]
            if is_fence(found):
                break
            if masks.writes & (reads | writes) or masks.reads & writes:
                if found.unit not in (Unit.SALU, Unit.VALU) or Tag.ORDERED in found.tags:
                    break
                moving.insert(0, other)
                reads, writes = reads | masks.reads, writes | masks.writes
            top -= 1
        passed = [each for each in order[top:place] if each not in moving]
        return [*order[:top], *moving, *passed, *order[place + 1 :]]

    def renamed(self, order: Sequence[Instruction]) -> list[Instruction] | None:
        """The code in this order, or None if the registers do not suffice."""
        places = {each: place for place, each in enumerate(order)}
        lives = {web: _lives(web, places) for web in self._webs.values()}
        for stays in (True, False):
            if (shifts := self._shifts(lives, stays=stays)) is not None:
                code = [self._shifted(each, shifts) for each in order]
                has_banks = Feature.REGISTER_BANKS in self.target.features
                if not has_banks or all(banks_needed(each, self.target) for each in code):
                    return code
        return None

    def _shifts(self, lives: dict[_Web, dict[int, int]], *, stays: bool) -> dict[_Web, int] | None:
        """With `stays`, only webs that are in each other's way move."""
        busy = dict.fromkeys(range(MASK_BITS), 0) | dict.fromkeys(self._untouched, -1)
        shifts: dict[_Web, int] = {}

        def take(web: _Web, shift: int) -> bool:
            if any(busy[bit + shift] & life for bit, life in lives[web].items()):
                return False
            for bit, life in lives[web].items():
                busy[bit + shift] |= life
            shifts[web] = shift
            return True

        def rank(web: _Web) -> tuple[bool, int, int]:
            span = max(life.bit_count() for life in lives[web].values())
            return not web.is_fixed, -len(lives[web]), span if stays else -span

        webs = sorted(lives, key=rank)
        left = [web for web in webs if not ((stays or web.is_fixed) and take(web, 0))]
        for web in left:
            if web.is_fixed or not any(take(web, each) for each in self._ways(web, lives[web])):
                return None
        return shifts

    def _ways(self, web: _Web, bits: dict[int, int]) -> list[int]:
        """The shifts that keep it within one bank, its own first."""
        file = web.values[0].file
        first, last = min(bits) - FIRST_BIT[file], max(bits) - FIRST_BIT[file]
        count = self.most.agprs if file is File.AGPR else self.most.vgprs
        shifts = range(first % web.step - first, count - last, web.step)
        whole = [x for x in shifts if (first + x) // BANK_SIZE == (last + x) // BANK_SIZE]
        own = [x for x in whole if (first + x) // BANK_SIZE == first // BANK_SIZE]
        return own if web.step == _PAIRED_STEP else list(dict.fromkeys(own + whole))

    def _shifted(self, instruction: Instruction, shifts: dict[_Web, int]) -> Instruction:
        own = [shifts[self._webs[each[0].root]] for each in self._named.get(instruction, ())]
        return _with_shifts(instruction, iter(own)) if any(own) else instruction


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


def _vector_operands(instruction: Instruction, target: Target) -> Iterator[tuple[Reg, bool, bool]]:
    """Each with whether it is read, and whether it is written."""
    found = effects(instruction, target)
    keeps = found.partial or found.plan.keeps_results
    for place, operand in enumerate(instruction.operands):
        if type(operand) is Reg and operand.file is not File.SGPR:
            yield operand, place >= found.results or keeps, place < found.results
    if instruction.partner:
        yield from _vector_operands(instruction.partner, target)


def _with_shifts(instruction: Instruction, shifts: Iterator[int]) -> Instruction:
    operands = tuple(
        each._replace(start=each.start + shift, symbol=None)
        if type(each) is Reg and each.file is not File.SGPR and (shift := next(shifts))
        else each
        for each in instruction.operands
    )
    partner = instruction.partner and _with_shifts(instruction.partner, shifts)
    return instruction.changed(operands=operands, partner=partner)


def _lives(web: _Web, places: dict[Instruction, int]) -> dict[int, int]:
    """For each of its registers, a bit for each place at which it is in use."""
    lives: dict[int, int] = defaultdict(int)
    for value in web.values:
        first = places[value.source] if value.source else 0
        last = (
            len(places) if value.is_kept else max(map(places.__getitem__, value.users), default=0)
        )
        lives[value.bit] |= (2 << max(first, last)) - (1 << first)
    return lives
