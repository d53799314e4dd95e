"""Where in LDS each access of a kernel goes, and the cycles that its banks take to serve it."""

import re
from typing import NamedTuple

import numpy as np

from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Instruction
from gemmsmith.ir.registers import M0, Reg
from gemmsmith.isa import lds
from gemmsmith.isa.targets import Target
from gemmsmith.isa.traits import Tag
from gemmsmith.isa.units import Unit
from gemmsmith.passes.analysis.threads import Value, Visit, visits
from gemmsmith.passes.analysis.values import WORD, name_of

LONGEST_KERNEL = 20_000
"""In instructions."""
NOWHERE = 1 << 20
"""No LDS is as large. Compilers switch a lane off with an address past this."""

_TOUCHES = frozenset({Tag.LOAD, Tag.STORE, Tag.ATOMIC})
_PLAIN = re.compile(
    r"ds_(?:load|store)_(2addr_(stride64_)?)?(?:tr\d+_)?[biu](\d+)(?:_tr_\w+|_d16\w*)?"
)
_COPY = re.compile(r"(?:buffer|global|cluster)_load_(?:lds_|async_to_lds_)?[biu](\d+)")


class Access(NamedTuple):
    base: Reg
    offsets: tuple[int, ...]
    size: int
    """Bytes at each offset."""
    stores: bool
    by_lane: int = 0
    """How far apart the lanes of a copy lie, whose base is M0."""


class LdsMap(NamedTuple):
    accesses: dict[Instruction, Access]
    visits: list[list[Visit]]
    """By block."""
    target: Target

    def addresses(self, instruction: Instruction, bases: Value) -> list[Value]:
        """For each of its offsets."""
        access = self.accesses[instruction]
        lanes = np.arange(bases.shape[1]) % self.target.wave_size
        return [bases + offset + access.by_lane * lanes & WORD for offset in access.offsets]

    def bases(self, at: int, instruction: Instruction) -> Value:
        """The rows of all visits to its block."""
        return np.concatenate([visit.seen[instruction] for visit in self.visits[at]])

    def words(self, instruction: Instruction, visit: Visit) -> set[int]:
        """Those that some thread may touch."""
        firsts = np.concatenate(self.addresses(instruction, visit.seen[instruction])).ravel()
        size = self.accesses[instruction].size
        touched = firsts[firsts < NOWHERE, None] + [*range(0, size, 4), size - 1]
        return set((touched >> 2).ravel().tolist())

    def end(self) -> int:
        """The least LDS that the kernel can be launched with."""
        ends = (
            int(each.max(initial=0, where=each < NOWHERE)) + self.accesses[instruction].size
            for own in self.visits
            for visit in own
            for instruction, bases in visit.seen.items()
            for each in self.addresses(instruction, bases)
        )
        return max(ends, default=0)

    def conflicts(self, at: int, instruction: Instruction) -> float:
        """How many times longer it takes than with no bank conflict. Copies count as free."""
        access = self.accesses.get(instruction)
        if access is None or effects(instruction, self.target).unit is not Unit.LDS:
            return 1
        addresses = np.concatenate(self.addresses(instruction, self.bases(at, instruction)))
        return float(bank_depths(addresses, access, self.target).mean())


def map_lds(graph: Graph) -> LdsMap | None:
    """None unless all addresses are known."""
    target, accesses = graph.program.target, {}
    if sum(len(block.instructions) for block in graph.blocks) > LONGEST_KERNEL:
        return None
    reachable = graph.reachable()
    for instruction in (x for at in reachable for x in graph.blocks[at].instructions):
        found = effects(instruction, target)
        if not found.tags.isdisjoint((Tag.OPAQUE, Tag.FLAT)):
            return None
        if Tag.COPY in found.tags or (found.unit is Unit.LDS and found.tags & _TOUCHES):
            if (access := _access(found)) is None:
                return None
            accesses[instruction] = access
    if graph.leaves & reachable:
        return None
    found_visits = visits(graph, {each: access.base for each, access in accesses.items()})
    return LdsMap(accesses, found_visits, target) if found_visits else None


def _access(found: Effects) -> Access | None:
    instruction, name = found.instruction, name_of(found.traits)
    given = [instruction.modifier(each) or "0" for each in ("offset", "offset0", "offset1")]
    if not all(each.isdigit() for each in given):
        return None
    offset, *pair = map(int, given)
    base = instruction.operands[found.results]
    if copy := _COPY.fullmatch(name):
        size = int(copy[1]) // 8
        if Tag.ASYNC not in found.tags:
            return Access(M0, (offset,), max(size, 4), True, 16 if size > 4 else 4)
        return Access(base, (offset,), size, True) if type(base) is Reg else None
    if not (plain := _PLAIN.fullmatch(name)) or type(base) is not Reg:
        return None
    size = int(plain[3]) // 8
    step = size * (64 if plain[2] else 1)
    offsets = tuple(each * step for each in pair) if plain[1] else (offset,)
    return Access(base, offsets, size, Tag.STORE in found.tags)


def bank_depths(addresses: Value, access: Access, target: Target) -> Value:
    """The cycles of each group of lanes that are served together, which is 1 with no conflict."""
    width = max(1 << (access.size - 1).bit_length(), 4)
    slots = lds.banks(target, write=access.stores) * 4 // width
    phases = np.array(lds.phases(target, width, write=access.stores))
    together = addresses.reshape(-1, target.wave_size)[:, phases].reshape(-1, phases.shape[1])
    places = np.sort(together // width)
    is_new = np.diff(places, prepend=-1) > 0  # Lanes that name the same word share it.
    banks = places % slots + slots * np.arange(len(places))[:, None]
    counts = np.bincount(banks[is_new], minlength=slots * len(places))
    return np.asarray(counts.reshape(-1, slots).max(axis=1))
