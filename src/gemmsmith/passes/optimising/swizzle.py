"""Permute the addresses of all LDS, where that rids the main loop of bank conflicts.

Some high bits of every address are XORed into those that choose its 16 bytes of a row of banks.
Each access is changed alike, so data is found where it was put, whatever it is. Every thread's
addresses must be known: they show which permutation serves best, that no access straddles 16
bytes, and which accesses can still share a register. Waits and hazards must be derived afresh.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from gemmsmith.ir.effects import effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Block, Instruction, Operand, Program
from gemmsmith.ir.registers import BANK_SIZE, EXEC, File, Reg
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.isa.units import Unit
from gemmsmith.passes.analysis.lds import NOWHERE, Access, LdsMap, bank_depths, map_lds
from gemmsmith.passes.analysis.liveness import live_before, live_out
from gemmsmith.passes.analysis.threads import Value
from gemmsmith.passes.analysis.values import WORD
from gemmsmith.passes.optimising.loops import add_before, declare_used, room, simple_loop
from gemmsmith.passes.optimising.operands import with_offset, with_operands

CHUNK = 16
LEAST_SAVING = 0.15
"""Of the loop's LDS cycles."""
_LARGEST_OFFSET, _LARGEST_PAIRED = 0xFFFF, 0xFF
_SWITCHED_OFF = 0x7FFFFFFF
"""The address of a lane that a compiler has masked. It stays, so the checker still knows it."""
_CYCLES_OF_A_REGISTER = 2
"""What one more address is taken to cost an iteration, in LDS cycles of a wave."""

_Steps = list[tuple[str, tuple[Operand, ...]]]


class _Swizzle(NamedTuple):
    source: int
    width: int
    place: int
    flip: int = 0
    """The value of the source bits at which nothing moves."""

    def __call__(self, addresses: Value) -> Value:
        change = ((addresses >> self.source ^ self.flip) & self.mask) << self.place
        return np.asarray(addresses ^ np.minimum(change, addresses ^ _SWITCHED_OFF))

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1


class _Use(NamedTuple):
    """One of an instruction's one or two addresses."""

    place: int
    offset: int
    is_exact: bool
    """It can have no offset of its own."""


@dataclass(eq=False)
class _Address:
    """A new register. It is worked out from the old one, or from its `leader` with one XOR."""

    base: Reg
    offset: int
    values: Value
    uses: dict[_Use, int] = field(default_factory=dict)
    """Each with its new offset."""
    leader: "_Address | None" = None
    difference: int = 0
    last: int = 0
    register: Reg | None = None
    is_invariant: bool = False

    @property
    def first(self) -> int:
        return min(use.place for use in self.uses)


def swizzle_lds(program: Program) -> None:
    graph = Graph(program)
    if (at := simple_loop(graph)) is None or not (lds := map_lds(graph)):
        return
    blocks = [
        n for n, x in enumerate(graph.blocks) if any(i in lds.accesses for i in x.instructions)
    ]
    if at not in blocks or not all(_can_change(graph, each, lds) for each in blocks):
        return
    if (swizzle := _best(graph.blocks[at], at, lds)) is None:
        return
    exits = live_out(graph)
    plans = {n: _addresses(graph.blocks[n], n, lds, swizzle) for n in blocks}
    most = room(program).vgprs
    while not all(_allocate(graph, n, exits[n], plans[n], most, n == at) for n in blocks):
        if most >= program.target.vgprs:
            return
        most = room(program, most + 1).vgprs
    before = {n: _rewrite(graph.blocks[n], plans[n], lds, swizzle) for n in blocks}
    if before[at]:
        add_before(program, graph.blocks[at], before[at])
    declare_used(program)


def _can_change(graph: Graph, at: int, lds: LdsMap) -> bool:
    for instruction in graph.blocks[at].instructions:
        if access := lds.accesses.get(instruction):
            is_copy = effects(instruction, lds.target).unit is not Unit.LDS
            if graph.blocks[at].frozen or access.by_lane or (is_copy and any(access.offsets)):
                return False
            addresses = np.concatenate(lds.addresses(instruction, lds.bases(at, instruction)))
            if (addresses[addresses < NOWHERE] % CHUNK + access.size > CHUNK).any():
                return False
    return True


def _best(loop: Block, at: int, lds: LdsMap) -> _Swizzle | None:
    alike: dict[Access, list[Value]] = defaultdict(list)
    for each in loop.instructions:
        if each in lds.accesses and effects(each, lds.target).unit is Unit.LDS:
            kind = lds.accesses[each]._replace(base=EXEC, offsets=())
            alike[kind] += lds.addresses(each, lds.visits[at][0].seen[each][:1])
    stacked = {kind: np.concatenate(each) for kind, each in alike.items()}

    def cycles(swizzle: _Swizzle) -> float:
        depths = (bank_depths(swizzle(x), kind, lds.target) for kind, x in stacked.items())
        waves = next(iter(stacked.values())).shape[1] // lds.target.wave_size
        return sum(int(each.sum()) for each in depths) / int(waves)

    if not stacked:
        return None
    most = (1 - LEAST_SAVING) * cycles(_Swizzle(0, 0, 0))
    costs = {each: cycles(each) for each in _candidates(lds)}
    gaining = sorted((each for each in costs if costs[each] < most), key=costs.__getitem__)[:8]
    registers = {each: len(_addresses(loop, at, lds, each)) for each in gaining}
    return min(gaining, key=lambda x: costs[x] + _CYCLES_OF_A_REGISTER * registers[x], default=None)


def _candidates(lds: LdsMap) -> Iterator[_Swizzle]:
    row, end = (4 * lds.target.lds_banks).bit_length() - 1, lds.end()
    for place in range(CHUNK.bit_length() - 1, row):
        for width in range(1, row - place + 1):
            for source in range(max(place + width, row - 1), row + 4):
                swizzle = _Swizzle(source, width, place)
                # Nothing may move past the end, from a last row that is not whole.
                is_ragged = end % (1 << place + width)
                yield swizzle._replace(flip=end >> source & swizzle.mask if is_ragged else 0)


def _addresses(block: Block, at: int, lds: LdsMap, swizzle: _Swizzle) -> list[_Address]:
    """Those of a block, in the order in which they are worked out."""
    runs: list[tuple[Reg, Value, list[_Use]]] = []
    current: dict[int, list[_Use]] = {}
    written = 0
    for place, instruction in enumerate(block.instructions):
        found = effects(instruction, lds.target)
        if access := lds.accesses.get(instruction):
            if access.base.mask not in current:
                uses = current[access.base.mask] = []
                runs.append((access.base, lds.bases(at, instruction), uses))
            is_copy = found.unit is not Unit.LDS
            current[access.base.mask] += [_Use(place, each, is_copy) for each in access.offsets]
        written |= found.write_mask
        if found.write_mask:
            stale = -1 if found.write_mask & EXEC.mask else found.write_mask
            current = {mask: uses for mask, uses in current.items() if not mask & stale}
    addresses = [each for run in runs for each in _shared(*run, swizzle)]
    for each in addresses:
        each.is_invariant = not written & (each.base.mask | EXEC.mask)
    return sorted(addresses, key=lambda each: (each.first, each.leader is not None))


def _shared(base: Reg, values: Value, uses: list[_Use], swizzle: _Swizzle) -> list[_Address]:
    """The fewest registers for the uses of one value. The old one serves where it can."""
    old = _Address(base, 0, values, register=base)
    addresses = [old]
    moved = {use: swizzle(values + use.offset & WORD) for use in uses}
    for use in sorted(uses, key=lambda each: int(moved[each][0, 0])):
        for each in addresses:
            offset = _constant(moved[use] - each.values)
            if offset is not None and 0 <= offset <= _LARGEST_OFFSET * (not use.is_exact):
                each.uses[use] = offset
                break
        else:
            addresses.append(_Address(base, use.offset, moved[use], {use: 0}))
    new = sorted(addresses[1:], key=lambda each: each.first)
    for count, each in enumerate(new):
        each.last = max(use.place for use in each.uses)
        for leader in new[:count]:
            if not leader.leader and (difference := _constant(each.values ^ leader.values)):
                each.leader, each.difference = leader, difference
                leader.last = max(leader.last, each.first)
                break
    return [old] * bool(old.uses) + new


def _constant(values: Value) -> int | None:
    return int(values[0, 0]) if (values == values[0, 0]).all() else None


def _allocate(
    graph: Graph, at: int, live: tuple[int, int], addresses: list[_Address], most: int, hoists: bool
) -> bool:
    """Give each address a register below `most`. False if there are too few."""
    busy = []
    for instruction in reversed(graph.blocks[at].instructions):
        found = effects(instruction, graph.program.target)
        after, live = live[0], live_before(found, live)
        busy.append(after | live[0] | found.write_mask)
    busy = [*reversed(busy), reduce(or_, busy)]  # Last, all that the block uses.
    new = [each for each in addresses if each.register is not each.base]
    for each in new:
        each.is_invariant &= hoists
    # Invariant addresses stay in registers through the loop, if there is room for all.
    for _ in range(2):
        taken = list(busy)
        if all(_place(each, taken, most) for each in sorted(new, key=lambda x: -x.is_invariant)):
            return True
        for each in new:
            each.is_invariant = False
    return False


def _place(address: _Address, taken: list[int], most: int) -> bool:
    span = range(len(taken) - 1) if address.is_invariant else range(address.first, address.last + 1)
    used = 0
    for place in span:
        used |= taken[place]
    # In the old one's bank it needs no switch, and one that the block leaves alone needs no wait.
    bank, touched = address.base.start // BANK_SIZE, taken[-1]
    numbers = sorted(
        range(most), key=lambda n: (n // BANK_SIZE != bank, Reg(File.VGPR, n).mask & touched > 0)
    )
    free = (each for number in numbers if not (each := Reg(File.VGPR, number)).mask & used)
    if (register := next(free, None)) is None:
        return False
    address.register = register
    for place in span:
        taken[place] |= register.mask
    return True


def _rewrite(
    block: Block, addresses: list[_Address], lds: LdsMap, swizzle: _Swizzle
) -> list[Instruction]:
    """Returns what must run before the block, which is then a loop."""
    before: list[Instruction] = []
    added: dict[int, list[Instruction]] = defaultdict(list)
    places: dict[tuple[int, int], tuple[Reg, int]] = {}
    for each in addresses:
        assert each.register is not None
        if each.register is not each.base:
            code = before if each.is_invariant else added[each.first]
            code += _worked_out(each, swizzle, lds.target)
        places |= {use[:2]: (each.register, offset) for use, offset in each.uses.items()}
    old, block.instructions = block.instructions, []
    for place, instruction in enumerate(old):
        block.instructions += added[place]
        if access := lds.accesses.get(instruction):
            own = [places[place, offset] for offset in access.offsets]
            block.instructions += _readdressed(instruction, access, own, lds.target)
        else:
            block.instructions.append(instruction)
    return before


def _worked_out(address: _Address, swizzle: _Swizzle, target: Target) -> list[Instruction]:
    """In the register itself, which is all that there may be room for."""
    result, base = address.register, address.base.bare
    assert result is not None
    if address.leader:
        assert address.leader.register is not None
        return [Instruction("v_xor_b32", (result, address.difference, address.leader.register))]
    add = "v_add_u32" if target.generation is Generation.GFX9 else "v_add_nc_u32"
    flip = ("v_xor_b32", (base, _SWITCHED_OFF, base))
    spare_masked: _Steps = [flip, ("v_min_u32", (result, result, base)), flip]
    # The old register holds the sum for a moment, since XOR needs it twice.
    steps: _Steps = [
        (add, (base, address.offset, base)),
        ("v_lshrrev_b32", (result, swizzle.source - swizzle.place, base)),
        *[("v_xor_b32", (result, swizzle.flip << swizzle.place, result))] * bool(swizzle.flip),
        ("v_and_b32", (result, swizzle.mask << swizzle.place, result)),
        *spare_masked * bool((address.values >= NOWHERE).any()),
        ("v_xor_b32", (result, result, base)),
        (add, (base, -address.offset, base)),
    ]
    return [Instruction(*each) for each in (steps if address.offset else steps[1:-1])]


def _readdressed(
    instruction: Instruction, access: Access, places: list[tuple[Reg, int]], target: Target
) -> list[Instruction]:
    results = effects(instruction, target).results
    if places == [(access.base, offset) for offset in access.offsets]:
        return [instruction]
    if len(places) == 1:
        modifiers = with_offset(instruction.modifiers, places[0][1])
        return [with_operands(instruction, {results: places[0][0]}, modifiers=modifiers)]
    (base, low), (other, high) = places
    is_strided = "st64" in instruction.mnemonic or "stride64" in instruction.mnemonic
    step = access.size * (64 if is_strided else 1)
    if (
        base == other
        and not (low % step or high % step)
        and max(low, high) <= step * _LARGEST_PAIRED
    ):
        modifiers = (f"offset0:{low // step}", f"offset1:{high // step}")
        return [with_operands(instruction, {results: base}, modifiers=modifiers)]
    name = f"ds_{instruction.mnemonic.split('_')[1].partition('2')[0]}_b{8 * access.size}"
    first, words = instruction.operands[0], access.size // 4
    assert type(first) is Reg
    halves = [
        instruction.changed(
            mnemonic=name,
            operands=(first.bare.part(half * words, words), register)
            if results
            else (register, instruction.operands[1 + half]),
            modifiers=with_offset((), offset),
        )
        for half, (register, offset) in enumerate(places)
    ]
    # A load may overwrite the old register, and at most one half does.
    return sorted(halves, key=lambda x: bool(effects(x, target).write_mask & access.base.mask))
