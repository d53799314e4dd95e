"""From a file's labels and instructions to programs: blocks, true register numbers and doubts."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import takewhile

from gemmsmith.asm.descriptor import declare_counts, declared_counts, needed_counts
from gemmsmith.asm.expressions import NAME
from gemmsmith.asm.listing import Listing, Note
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.banks import (
    AT_ENTRY,
    Banks,
    bank_settings,
    banks_after,
    operand_shifts,
    sets_banks,
)
from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.flow import Graph
from gemmsmith.ir.program import Address, Block, Instruction, Label, Program
from gemmsmith.ir.registers import BANK_SIZE, SCC, File, Reg
from gemmsmith.isa import opcodes
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.isa.traits import Tag, base_name, traits_of
from gemmsmith.isa.units import Unit, unit_of

Statement = Block | Instruction
"""A label, as an empty block, or an instruction."""

FIXES_LAYOUT = "it counts bytes of code, so that no instruction of its kernel may move"
NOT_OF_TARGET = "the target has no such instruction"
ANCHOR_REACH = 8

_DEBUG_LABEL = re.compile(r"\.L(tmp|func_begin|func_end)\d+")
_ENDS = ("s_endpgm", "s_branch", "s_setpc_b64", "s_set_pc_i64")
_PADDING = ("s_nop", "s_code_end")
_EXPORT = re.compile(r"\s*\.(?:globa?l|weak|quad|long|int|[48]byte)\s([^;/]*)")
_ADDRESS_ARITHMETIC = re.compile(r"s_(get_?pc|mov|add|sub|abs|sext)(?!diff)\w*")
_NAMES = frozenset({Label, Address})
_SUM_REACH = 24
_WATCHED = ("s_set_gpr_idx_o", "s_getpc", "s_get_pc")
_INDEXED = "its register numbers are indexed by M0"
_UNMODELLED_MODIFIERS = frozenset({"gds", "tfe"})


def build_programs(
    listing: Listing,
    statements: list[Statement],
    functions: set[str],
    used: set[str],
    wave: int | None,
) -> None:
    """`used` are the labels that operands name."""
    starts = functions | listing.descriptors.keys()
    groups: list[list[Statement]] = [[]]
    ended = False
    for statement in statements:
        if isinstance(statement, Instruction):
            if ended and statement.mnemonic[0] == "." and statement.origin:
                listing.notes.append(Note(statement.origin))  # Padding or data that never runs.
                continue
            ended = statement.mnemonic in _ENDS or (ended and statement.mnemonic in _PADDING)
        elif statement.label and statement.origin:
            ended = ended and statement.label not in used and statement.label not in starts
            if statement.label not in used and _DEBUG_LABEL.fullmatch(statement.label):
                listing.notes.append(Note(statement.origin))  # It must not split a block.
                continue
            if statement.label in starts:
                groups.append([])
        groups[-1].append(statement)
    listing.notes.sort(key=lambda note: note.origin.order)
    sizes = {each.values.get("wavefront_size32") for each in listing.descriptors.values()} - {None}
    stated = 64 if 0 in sizes else 32 if sizes else None
    if wave and stated and wave != stated:
        raise GemmsmithError(f"{listing.name} is written for wave{stated}. Leave out --wave.")
    if lanes := stated or wave:
        listing.target = listing.target.with_wave_size(lanes)
    listing.programs = [_program(listing, group) for group in groups if group]
    _find_entries(listing)


def _find_entries(listing: Listing) -> None:
    """Labels that are exported, held in data, or named by other functions or by unknown code."""
    owners = {
        block.label: program
        for program in listing.programs
        for block in program.blocks[1:]
        if block.label
    }
    named = {
        name
        for note in listing.notes
        if (exported := _EXPORT.match(note.origin.text))
        for name in NAME.findall(exported[1])
    }
    for program in listing.programs:
        for each in program.instructions():
            if each.doubt or (
                each.mnemonic[0] == "s" and not _NAMES.isdisjoint(map(type, each.operands))
            ):
                names = NAME.findall(str(each.operands)) if each.doubt else _labels(each)
                named.update(x for x in names if each.doubt or owners.get(x) is not program)
    for name in named & owners.keys():
        owners[name].entries |= {name}


def _labels(instruction: Instruction) -> Iterator[str]:
    for operand in instruction.operands:
        if type(operand) is Label:
            yield operand.name
        elif type(operand) is Address:
            yield from operand.labels


def _program(listing: Listing, statements: list[Statement]) -> Program:
    target = listing.target
    blocks = list(_blocks(statements))
    name = blocks[0].label or listing.name
    program = Program(name, target, blocks, replays="xnack-" not in listing.target_id)
    _find_doubts(program)
    _doubt_computed_jumps(program)
    if Feature.REGISTER_BANKS in target.features:
        if listing.is_test:
            listing.unbanked.update(filter(_is_unbanked, program.instructions()))
        _resolve_banks(program)
    if name in listing.descriptors:
        program.descriptor = listing.descriptors[name].values
        documents = (note.content for note in listing.notes if isinstance(note.content, dict))
        for document in documents:
            kernels = document.get("amdhsa.kernels")
            for kernel in kernels if isinstance(kernels, list) else ():
                if isinstance(kernel, dict) and kernel.get(".symbol") == f"{name}.kd":
                    program.metadata = kernel
        raise_counts(listing, program)
    return program


def raise_counts(listing: Listing, program: Program) -> None:
    """Declare more registers if the code uses more. A count that only LLVM can work out stays."""
    declared = declared_counts(program)
    if declared is None:
        return
    needed = needed_counts(program, declared)
    if needed != declared:
        kinds = ("vector", "accumulator", "scalar")
        for kind, old, new in zip(kinds, declared, needed, strict=True):
            if new > old:
                listing.warnings.append(
                    f"{program.name} declared {old} {kind} registers and needs {new}, so the "
                    "count is raised."
                )
        declare_counts(program, needed)


def _blocks(statements: Iterable[Statement]) -> Iterator[Block]:
    block: Block | None = None
    branch = Unit.BRANCH
    for statement in statements:
        if isinstance(statement, Block):
            yield (block := statement)
            continue
        if block is None:
            yield (block := Block())
        block.instructions.append(statement)
        if unit_of(statement.mnemonic) is branch:
            block = None


@cache
def _name_doubt(mnemonic: str, target: Target) -> str:
    known = opcodes.instructions(target.name, target.wave_size)
    name = base_name(mnemonic)
    if name not in known and _essence(name) not in _essences(target):
        return NOT_OF_TARGET
    return "" if traits_of(mnemonic, target) else "its effects are not modelled"


def _essence(name: str) -> str:
    """What LLVM's aliases of an instruction have in common."""
    name = re.sub(r"^(v_(?:mfma|smfmac)_\w+?x\d+x\d+)_?(?:\d+b_)?(\w+?)(?:_1k)?$", r"\1\2", name)
    name = re.sub(r"^v_accvgpr_(read|write)$", r"\g<0>_b32", name)
    return re.sub(r"_(num|nc|co)(?=_)", "", opcodes.canonical_name(name))


@cache
def _essences(target: Target) -> frozenset[str]:
    return frozenset(map(_essence, opcodes.instructions(target.name, target.wave_size)))


def _find_doubts(program: Program) -> None:
    target = program.target
    by_name: dict[str, str] = {}
    plain: set[str] = set()
    indexed = False
    for at, block in enumerate(program.blocks):
        for place, instruction in enumerate(block.instructions):
            mnemonic = instruction.mnemonic
            is_bare = not (instruction.modifiers or instruction.partner or indexed)
            if (is_bare and mnemonic in plain) or instruction.doubt:
                continue
            if mnemonic not in by_name:
                by_name[mnemonic] = _name_doubt(mnemonic, target)
                if not by_name[mnemonic] and not mnemonic.startswith(_WATCHED):
                    plain.add(mnemonic)
            instruction.doubt = by_name[mnemonic]
            if instruction.partner and not instruction.doubt:
                instruction.doubt = _name_doubt(instruction.partner.mnemonic, target)
            if not _UNMODELLED_MODIFIERS.isdisjoint(instruction.modifiers):
                instruction.doubt = "one of its modifiers is not modelled"
            if mnemonic.startswith(_WATCHED):
                indexed = mnemonic == "s_set_gpr_idx_on"
                if "pc" in mnemonic:
                    _anchor(program.blocks, at, place)
            elif indexed and mnemonic.startswith("v_"):
                instruction.doubt = _INDEXED
        if block.instructions and _jumps_by_count(block.instructions[-1], target):
            block.instructions[-1].doubt = FIXES_LAYOUT


def _doubt_computed_jumps(program: Program) -> None:
    """A jump to a label plus a run-time amount, or through a table, may land anywhere."""
    recent: list[Instruction] = []
    own = {block.label for block in program.blocks[1:]}
    for block in program.blocks:
        recent = (recent + block.instructions[-_SUM_REACH:])[-_SUM_REACH:]
        if not block.instructions or block.instructions[-1].doubt:
            continue
        jump = effects(block.instructions[-1], program.target)
        if Tag.INDIRECT in jump.tags and not _is_plain_sum(jump, recent[:-1], own, program.target):
            jump.instruction.doubt = FIXES_LAYOUT
        if jump.instruction.mnemonic in _ENDS:
            recent = []


def _is_plain_sum(
    jump: Effects, before: list[Instruction], own: set[str | None], target: Target
) -> bool:
    """Whether the pointer, if made just before from the program counter, adds only constants."""
    needed, plain, relative = jump.named_reads, True, False
    labels: set[str] = set()
    for instruction in reversed(before):
        found = effects(instruction, target)
        if found.write_mask & needed and not instruction.doubt:
            needed = needed & ~found.write_mask | found.read_mask & ~SCC.mask
            plain &= bool(_ADDRESS_ARITHMETIC.fullmatch(found.traits.name))
            relative |= Tag.GETPC in found.tags
            labels.update(_labels(instruction))
    calls_out = Tag.CALL in jump.tags and own.isdisjoint(labels)
    return not relative or calls_out or (plain and not needed)


def _jumps_by_count(instruction: Instruction, target: Target) -> bool:
    traits = traits_of(instruction.mnemonic, target)
    if traits is None or traits.tags.isdisjoint((Tag.JUMP, Tag.CALL)) or not instruction.operands:
        return False
    destination = instruction.operands[-1]
    if "add_pc" in instruction.mnemonic:
        return not isinstance(destination, Address)
    return Tag.INDIRECT not in traits.tags and not isinstance(destination, Label)


def _anchor(blocks: list[Block], at: int, place: int) -> None:
    """What is added to the program counter depends on how far after reading it that happens."""
    instructions = blocks[at].instructions
    nearby = instructions[place + 1 : place + 1 + ANCHOR_REACH]
    following = list(takewhile(lambda each: unit_of(each.mnemonic) is not Unit.BRANCH, nearby))
    ends = [count for count, each in enumerate(following, 1) if any(_labels(each))]
    for instruction in following[: max(ends, default=0)]:
        instruction.anchored = True
    if nearby and not ends:
        instructions[place].doubt = FIXES_LAYOUT


def _is_unbanked(instruction: Instruction) -> bool:
    operands = instruction.operands + (instruction.partner.operands if instruction.partner else ())
    return any(type(each) is Reg and each.start >= BANK_SIZE for each in operands)


def _resolve_banks(program: Program) -> None:
    if not any(map(sets_banks, program.instructions())):
        return
    alike: dict[tuple[object, ...], Instruction] = {}
    for block, entry in zip(program.blocks, bank_settings(Graph(program)), strict=True):
        setting = entry
        for instruction in block.instructions:
            if sets_banks(instruction):
                setting = banks_after(instruction, setting)
            elif setting != AT_ENTRY and not instruction.doubt:
                key = (instruction.mnemonic, instruction.operands, instruction.modifiers, setting)
                first = instruction if instruction.partner else alike.setdefault(key, instruction)
                if first is instruction:
                    _resolve(instruction, setting, program.target)
                instruction.operands, instruction.doubt = first.operands, first.doubt


def _resolve(instruction: Instruction, setting: Banks, target: Target) -> None:
    operands = list(instruction.operands)
    shifts = operand_shifts(effects(instruction, target))
    for place, (operand, shift) in enumerate(zip(operands, shifts, strict=False)):
        if type(operand) is Reg and operand.file is File.VGPR and shift is not None:
            if setting.known >> shift & 3 != 3:
                instruction.doubt = "its registers' banks depend on the path that leads to it"
            elif (bank := setting.value >> shift & 3) and operand.start < BANK_SIZE:
                operands[place] = Reg(operand.file, operand.start + bank * BANK_SIZE, *operand[2:])
    if instruction.partner:
        _resolve(instruction.partner, setting, target)
        instruction.doubt = instruction.doubt or instruction.partner.doubt
    instruction.operands = tuple(operands)
