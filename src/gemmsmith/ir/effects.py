"""The registers that an instruction reads and writes, named or not."""

from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir import registers
from gemmsmith.ir.program import Instruction, Operand, Program
from gemmsmith.ir.registers import EVERYTHING, FIRST_BIT, MODE, SCC, SPECIAL_NAMES, VCC, Reg
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.isa.traits import Tag, Traits, opaque_traits, traits_of
from gemmsmith.isa.units import Unit

FLAG_SOURCES = {
    "src_vccz": VCC,
    "vccz": VCC,
    "src_execz": registers.EXEC,
    "execz": registers.EXEC,
}
_NAMED = SPECIAL_NAMES | FLAG_SOURCES | {"scc": SCC}
HIGH_HALF = "{}.h"
_VECTOR_ALU = (Unit.VALU, Unit.MATRIX)
_DPP = ("quad_perm", "row_", "wave_", "dpp8", "bank_mask", "bound_ctrl")
_SDWA = ("dst_sel", "dst_unused", "src0_sel", "src1_sel")


class _Plan(NamedTuple):
    """What follows from a mnemonic, its modifiers and its number of operands."""

    traits: Traits
    unit: Unit
    tags: frozenset[Tag]
    results: int
    partial: bool
    dpp: bool
    cycles: int
    read_mask: int
    write_mask: int
    fetches_results: bool
    reads: tuple[Reg, ...]
    writes: tuple[Reg, ...]
    keeps_results: bool


class Effects:
    """What one instruction does. The masks hold physical registers only, as `Reg.mask` does."""

    __slots__ = (
        "cycles", "dpp", "instruction", "is_alu", "named_reads", "partial", "plan", "read_mask",
        "results", "source", "tags", "traits", "unit", "write_mask",
    )  # fmt: skip

    source: tuple[tuple[Operand, ...], str, tuple[str, ...], Target]
    """The operands, mnemonic, modifiers and target that it was worked out from."""
    traits: Traits
    unit: Unit
    tags: frozenset[Tag]
    """The mnemonic's tags, and those that its modifiers add."""
    results: int
    """How many leading operands it writes."""
    partial: bool
    """Whether old bits of its results may survive in lanes that are switched on."""
    read_mask: int
    """What it fetches as it issues. A load that fills half a register does not fetch the rest."""
    write_mask: int
    named_reads: int
    """The part of `read_mask` that its operands name."""
    is_alu: bool
    """Whether it is vector or matrix arithmetic."""

    def __init__(self, instruction: Instruction, target: Target) -> None:
        operands = instruction.operands
        self.instruction = instruction
        self.source = (operands, instruction.mnemonic, instruction.modifiers, target)
        key = (
            instruction.mnemonic,
            instruction.modifiers,
            len(operands),
            target.name,
            target.wave_sizes,
        )
        plan = _opaque_plan(instruction, target) if instruction.doubt else _PLANS.get(key)
        if plan is None:
            plan = _PLANS[key] = _plan_for(instruction, target)
        self.plan = plan
        self.traits, unit, self.tags, results, self.partial, self.dpp, self.cycles = plan[:7]
        self.unit, self.results, self.is_alu = unit, results, unit in _VECTOR_ALU
        reads = writes = 0
        for place, operand in enumerate(operands):
            if type(operand) is not Reg:
                if type(operand) is not str:
                    continue
                if operand not in _NAMED:
                    if place < results and operand != "null":
                        self.tags |= {Tag.ORDERED}  # Such as `flat_scratch_lo`.
                    continue
                operand = _NAMED[operand]
            file, start, size, virtual, _, form = operand
            mask = ((1 << size) - 1) << (FIRST_BIT[file] + start) if virtual is None else 0
            if place >= results:
                reads |= mask
                continue
            writes |= mask
            if form:
                self.partial = True
            if plan.fetches_results or form == HIGH_HALF:
                reads |= mask
        self.named_reads = reads
        self.read_mask, self.write_mask = reads | plan.read_mask, writes | plan.write_mask
        if instruction.partner is not None:
            second = effects(instruction.partner, target)
            self.read_mask |= second.read_mask
            self.named_reads |= second.named_reads
            self.write_mask |= second.write_mask
            self.tags |= second.tags

    @property
    def reads(self) -> tuple[Reg, ...]:
        """With any result that it adds to or merges into."""
        (operands, _, _, target), results = self.source, self.results
        kept = _registers(operands[:results])
        if not self.plan.keeps_results:
            kept = tuple(each for each in kept if each.form == HIGH_HALF)
        own = kept + _registers(operands[results:]) + self.plan.reads
        partner = self.instruction.partner
        return own + effects(partner, target).reads if partner else own

    @property
    def writes(self) -> tuple[Reg, ...]:
        operands, _, _, target = self.source
        own = _registers(operands[: self.results]) + self.plan.writes
        partner = self.instruction.partner
        return own + effects(partner, target).writes if partner else own


def _registers(operands: tuple[Operand, ...]) -> tuple[Reg, ...]:
    named = [_NAMED.get(each) if type(each) is str else each for each in operands]
    return tuple([each for each in named if type(each) is Reg])


_PLANS: dict[tuple[object, ...], _Plan] = {}
_SHARED_PLANS: dict[tuple[Traits, str, tuple[str, ...], int], _Plan] = {}


def lane_mask(target: Target, register: Reg = registers.EXEC) -> Reg:
    """The part of EXEC or VCC that holds one bit for each lane."""
    return register.part(0, target.wave_size // 32)


def effects(instruction: Instruction, target: Target) -> Effects:
    """The instruction's effects, worked out once for as long as it stays the same."""
    known: Effects | None = instruction.cached_effects
    if known is not None:
        operands, mnemonic, modifiers, used = known.source
        if (
            operands is instruction.operands
            and mnemonic is instruction.mnemonic
            and modifiers is instruction.modifiers
            and used is target
        ):
            return known
    known = instruction.cached_effects = Effects(instruction, target)
    return known


def forget_effects(program: Program) -> None:
    """Each forms a cycle with its instruction, which the collector is slow to free."""
    for instruction in program.instructions():
        instruction.cached_effects = None


def _opaque_plan(instruction: Instruction, target: Target) -> _Plan:
    traits = opaque_traits(instruction.mnemonic, target)
    plan = _plan(traits, "", (), 0, target)
    return plan._replace(partial=True, read_mask=EVERYTHING, write_mask=EVERYTHING)


def _plan_for(instruction: Instruction, target: Target) -> _Plan:
    traits = traits_of(instruction.mnemonic, target)
    if traits is None:
        raise GemmsmithError(f"the effects of {instruction.mnemonic} are not modelled.")
    modifiers = instruction.modifiers
    if modifiers:
        # Offsets change nothing here, and would make every instruction a plan of its own.
        modifiers = tuple(each for each in modifiers if not each.startswith("offset"))
    key = (traits, instruction.mnemonic, modifiers, len(instruction.operands))
    if key not in _SHARED_PLANS:
        _SHARED_PLANS[key] = _plan(*key, target)
    return _SHARED_PLANS[key]


def _plan(
    traits: Traits, mnemonic: str, modifiers: tuple[str, ...], count: int, target: Target
) -> _Plan:
    tags, results = set(traits.tags), traits.results
    reads, writes = list(traits.reads), list(traits.writes)
    if Tag.COMPARE in tags:
        results = count - 2
        if not results and (target.generation is Generation.GFX9 or "exec" not in writes):
            writes.append("vcc")
    elif Tag.CARRY_OUT in tags and count == 3:
        results = 1
        writes.append("vcc")
    if Tag.MASK_IN in tags and count == 3:
        reads.append("vcc")
    if "lds" in modifiers and Tag.COPY not in tags:
        tags.add(Tag.COPY)
        reads.append("m0")
        results = 0
    if Tag.ATOMIC in tags and traits.unit is not Unit.LDS and _returns(modifiers):
        results = 1
        if Tag.BUFFER in tags or traits.unit is Unit.SMEM:
            tags.add(Tag.ACCUMULATES)
    dpp = "_dpp" in mnemonic or any(each.startswith(_DPP) for each in modifiers)
    sdwa = mnemonic.endswith("_sdwa") or any(each.startswith(_SDWA) for each in modifiers)
    if dpp:
        tags.add(Tag.ACROSS_LANES)
    if traits.unit is Unit.VALU and _shifts_result(traits, modifiers, count):
        tags.add(Tag.MERGES)
    implied = {
        "exec": lane_mask(target),
        "vcc": lane_mask(target, VCC),
        "exec_pair": registers.EXEC,
        "mode": MODE,
    }
    read, written = (
        tuple(implied.get(name) or _NAMED[name] for name in dict.fromkeys(names))
        for names in (reads, writes)
    )
    keeps = Tag.ACCUMULATES in tags or Tag.MERGES in tags
    return _Plan(
        traits,
        traits.unit,
        frozenset(tags),
        results,
        partial=dpp or sdwa or Tag.MERGES in tags or Tag.NARROW in tags,
        dpp=dpp,
        cycles=traits.cycles // 2 if _has_narrow_inputs(traits, modifiers) else traits.cycles,
        read_mask=sum(each.mask for each in read),
        write_mask=sum(each.mask for each in written),
        fetches_results=keeps and Tag.LOAD not in tags,
        reads=read,
        writes=written,
        keeps_results=keeps,
    )


def _returns(modifiers: tuple[str, ...]) -> bool:
    return any(each in ("glc", "sc0") or "RETURN" in each for each in modifiers)


def _shifts_result(traits: Traits, modifiers: tuple[str, ...], count: int) -> bool:
    """Whether the result goes somewhere other than the low end of its register."""
    for modifier in modifiers:
        name, _, value = modifier.partition(":")
        if name in ("dst_sel", "byte_sel") and value not in ("DWORD", "0"):
            return name == "dst_sel" or Tag.NARROW in traits.tags
        if name == "op_sel" and not traits.name.startswith("v_pk_"):
            # One entry for each source, and then the result's.
            return any("1" in entry for entry in value.split(",")[count - 1 :])
    return False


def _has_narrow_inputs(traits: Traits, modifiers: tuple[str, ...]) -> bool:
    """Whether a mixed-format matrix instruction has the inputs that take half the passes."""
    if not traits.name.endswith("f8f6f4"):
        return False
    narrow = ("cbsz:2", "cbsz:3", "cbsz:4", "blgp:2", "blgp:3", "blgp:4")
    return sum(each in narrow or each.endswith("FMT_FP4") for each in modifiers) == 2
