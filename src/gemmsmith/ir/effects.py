"""The registers that an instruction reads and writes, named or not."""

from typing import NamedTuple

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir import registers
from gemmsmith.ir.program import Instruction
from gemmsmith.ir.registers import FIRST_BIT, MODE, SCC, SPECIAL_NAMES, VCC, Reg
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.isa.traits import Tag, Traits, traits_of
from gemmsmith.isa.units import Unit

FLAG_SOURCES = {
    "src_vccz": VCC,
    "vccz": VCC,
    "src_execz": registers.EXEC,
    "execz": registers.EXEC,
}
_NAMED = SPECIAL_NAMES | FLAG_SOURCES | {"scc": SCC}
_DPP = ("quad_perm", "row_", "wave_", "dpp8", "bank_mask", "bound_ctrl")
_SDWA = ("dst_sel", "dst_unused", "src0_sel", "src1_sel")


class Effects:
    """What one instruction does. The masks hold physical registers only, as `Reg.mask` does."""

    __slots__ = (
        "cycles", "dpp", "instruction", "named_reads", "partial", "read_mask", "reads", "results",
        "source", "tags", "traits", "unit", "write_mask", "writes",
    )  # fmt: skip

    instruction: Instruction
    source: tuple[object, ...]
    """What this was worked out from."""
    traits: Traits
    unit: Unit
    tags: frozenset[Tag]
    """The mnemonic's tags, and those that its modifiers add."""
    results: int
    """How many leading operands it writes."""
    reads: tuple[Reg, ...]
    writes: tuple[Reg, ...]
    read_mask: int
    """What it fetches as it issues. A load that fills half a register does not fetch the rest."""
    write_mask: int
    named_reads: int
    """The part of `read_mask` that its operands name."""
    partial: bool
    """Whether old bits of its results may survive in lanes that are switched on."""
    dpp: bool
    cycles: int


class _Plan(NamedTuple):
    """What follows from a mnemonic, its modifiers and its number of operands."""

    traits: Traits
    tags: frozenset[Tag]
    results: int
    reads: tuple[Reg, ...]
    writes: tuple[Reg, ...]
    read_mask: int
    write_mask: int
    keeps: bool
    fetches: bool
    partial: bool
    dpp: bool
    cycles: int


_PLANS: dict[tuple[Traits, str, tuple[str, ...], int], _Plan] = {}


def lane_mask(target: Target, register: Reg = registers.EXEC) -> Reg:
    """The part of EXEC or VCC that holds one bit for each lane."""
    return register.part(0, target.wave_size // 32)


def effects(instruction: Instruction, target: Target) -> Effects:
    """The instruction's effects, worked out once for as long as it stays the same."""
    known: Effects | None = instruction.cached_effects
    operands = instruction.operands
    if known is not None:
        source = known.source
        if (
            source[0] is operands
            and source[1] is instruction.mnemonic
            and source[2] is instruction.modifiers
            and source[3] is target
        ):
            return known
    plan = _plan_for(instruction, target)
    result = Effects()
    result.instruction = instruction
    result.source = (operands, instruction.mnemonic, instruction.modifiers, target)
    result.traits, result.tags, results = plan[:3]
    result.unit, result.results = plan.traits.unit, results
    result.partial, result.dpp, result.cycles = plan[-3:]
    reads, writes = [], []
    read_mask = write_mask = 0
    for place, operand in enumerate(operands):
        if type(operand) is not Reg:
            if type(operand) is not str:
                continue
            if operand not in _NAMED:
                if place < results and operand != "null":
                    result.tags |= {Tag.ORDERED}  # Such as `flat_scratch_lo`.
                continue
            operand = _NAMED[operand]
        file, start, size, virtual, _, form = operand
        mask = ((1 << size) - 1) << (FIRST_BIT[file] + start) if virtual is None else 0
        if place >= results:
            reads.append(operand)
            read_mask |= mask
            continue
        writes.append(operand)
        write_mask |= mask
        if form:
            result.partial = True
        if plan.keeps or form == "{}.h":
            reads.append(operand)
            read_mask |= mask if plan.fetches else 0
    result.reads, result.writes = (*reads, *plan.reads), (*writes, *plan.writes)
    result.named_reads = read_mask
    result.read_mask, result.write_mask = read_mask | plan.read_mask, write_mask | plan.write_mask
    if instruction.partner is not None:
        _add_partner(result, effects(instruction.partner, target))
    instruction.cached_effects = result
    return result


def _add_partner(first: Effects, second: Effects) -> None:
    first.reads += second.reads
    first.writes += second.writes
    first.read_mask |= second.read_mask
    first.named_reads |= second.named_reads
    first.write_mask |= second.write_mask
    first.tags |= second.tags


def _plan_for(instruction: Instruction, target: Target) -> _Plan:
    traits = traits_of(instruction.mnemonic, target)
    if traits is None or instruction.doubt:
        where = f"line {instruction.origin.line}: " if instruction.origin else ""
        reason = instruction.doubt or "its effects are not modelled"
        raise GemmsmithError(
            f"{where}passes cannot work on {instruction.mnemonic}: {reason}. "
            "Choose a region without it, with --from-label and --to-label."
        )
    modifiers = instruction.modifiers
    if modifiers:
        # Offsets change nothing here, and would make every instruction a plan of its own.
        modifiers = tuple(each for each in modifiers if not each.startswith("offset"))
    key = (traits, instruction.mnemonic, modifiers, len(instruction.operands))
    if key not in _PLANS:
        _PLANS[key] = _plan(*key, target)
    return _PLANS[key]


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
        frozenset(tags),
        results,
        read,
        written,
        sum(each.mask for each in read),
        sum(each.mask for each in written),
        keeps,
        fetches=Tag.LOAD not in tags,
        partial=dpp or sdwa or Tag.MERGES in tags or Tag.NARROW in tags,
        dpp=dpp,
        cycles=traits.cycles // 2 if _has_narrow_inputs(traits, modifiers) else traits.cycles,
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
