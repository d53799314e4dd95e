"""Keep generated code clear of instructions that assemble, but that some hardware gets wrong.

No manual lists these and the emulator computes them as intended, so nothing else would notice.
Each follows a workaround of LLVM's, named in docs/assumptions.md. What depends on where registers
fell is mended, and the rest is refused. Assumes physical registers, and no waits derived yet.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gemmsmith.asm.descriptor import preloaded, register_counts
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.effects import Effects, effects
from gemmsmith.ir.program import Block, Instruction, Program
from gemmsmith.ir.registers import VECTORS, File, Reg
from gemmsmith.ir.waits import wait_instructions
from gemmsmith.isa.counters import Counter

_FEWEST_INITIALISED = 16
_WITH_FAULTY_START = ("gfx1100", "gfx1102")
_REGISTER_BLOCK = 8

Replacement = Sequence[Instruction]
Replace = Callable[[Effects, Program], Replacement]


class Erratum(NamedTuple):
    targets: tuple[str, ...]
    mnemonics: tuple[str, ...]
    """Both go by the start of a name."""
    replace: Replace


def _refusal(found: Effects, program: Program, fault: str) -> GemmsmithError:
    return GemmsmithError(f"{program.target.name} gets {found.traits.name} wrong {fault}.")


def _shift_by_other_register(found: Effects, program: Program) -> Replacement:
    """The amount is misread from the last register of a wave's last block."""
    shift = found.instruction
    result, amount, source = shift.operands
    if type(amount) is not Reg or amount.file is not File.VGPR:
        return [shift]
    if (amount.start + 1) % _REGISTER_BLOCK or amount.start + 1 < register_counts(program).vgprs:
        return [shift]
    pairs = found.write_mask | (source.mask if type(source) is Reg else 0)
    if amount.mask & pairs:
        raise _refusal(found, program, "where the amount is part of the value. Shift by a copy")
    low_registers = (Reg(File.VGPR, number) for number in range(amount.start))
    other = next(each for each in low_registers if not each.mask & pairs)
    there, back = (Instruction("v_swap_b32", (other, amount)) for _ in range(2))
    return [there, shift.changed(operands=(result, other, source)), back]


def _load_beside_address(found: Effects, program: Program) -> Replacement:
    """A page fault repeats the load, whose first words may by then have replaced its address."""
    load = found.instruction
    result, address, *offset = load.operands
    if found.write_mask.bit_count() == 1 or not found.write_mask & found.read_mask:
        return [load]
    used = register_counts(program).sgprs
    spare = Reg(File.SGPR, used + used % 2, 2)
    if spare.start + spare.size > program.target.sgprs:
        raise _refusal(found, program, "where it overwrites its address. Load into a new value")
    copy = Instruction("s_mov_b64", (spare, address), comment="a page fault reads it again")
    return [copy, load.changed(operands=(result, spare, *offset))]


def _store_after_waits(found: Effects, program: Program) -> Replacement:
    if found.instruction.modifier("scope") != "SCOPE_SYS":
        return [found.instruction]
    counts = dict.fromkeys((Counter.LOAD, Counter.STORE, Counter.SCALAR), 0)
    return [*wait_instructions(counts, program.target), found.instruction]


def _refuse(is_faulty: Callable[[Effects], bool], fault: str) -> Replace:
    def replace(found: Effects, program: Program) -> Replacement:
        if is_faulty(found):
            raise _refusal(found, program, fault)
        return [found.instruction]

    return replace


def _overwrites_source(found: Effects) -> bool:
    return bool(found.write_mask & found.read_mask & VECTORS)


def _is_short_form(found: Effects) -> bool:
    instruction = found.instruction
    return not (instruction.mnemonic.endswith(("_e64", "_sdwa")) or instruction.modifiers)


def _selects_late_high_half(found: Effects) -> bool:
    selectors = (found.instruction.modifier("op_sel") or "0").split(",")
    first, *later = ("1" in each for each in selectors)
    return any(later) and (found.traits.name == "v_pk_fma_f32" or not first)


_ERRATA = (
    Erratum(("gfx90a",), ("v_lshlrev_b64", "v_lshrrev_b64", "v_ashrrev_i64"),
            _shift_by_other_register),
    Erratum(("gfx9", "gfx101", "gfx125"), ("s_load_",), _load_beside_address),
    Erratum(("gfx120",), ("global_store", "buffer_store"), _store_after_waits),
    Erratum(("gfx942",), ("v_cvt_f32_fp8", "v_cvt_f32_bf8", "v_cvt_pk_f32_"),
            _refuse(_is_short_form, "in its short form. Use the _sdwa one")),
    Erratum(("gfx950",), ("v_pk_add_f32", "v_pk_mul_f32", "v_pk_fma_f32"),
            _refuse(_selects_late_high_half, "with this op_sel. Set it on the first source only")),
    Erratum(("gfx110",), ("v_mad_u64_u32", "v_mad_i64_i32"),
            _refuse(_overwrites_source, "where it overwrites a source. Use new registers")),
)  # fmt: skip


def avoid_errata(program: Program) -> None:
    target = program.target
    if target.name in _WITH_FAULTY_START and target.wave_size == 32:
        _initialise_more_registers(program)
    for targets, mnemonics, replace in _ERRATA:
        for block in program.blocks if target.name.startswith(targets) else ():
            code = block.instructions
            places = [at for at, each in enumerate(code) if each.mnemonic.startswith(mnemonics)]
            for at in reversed(places):
                code[at : at + 1] = replace(effects(code[at], target), program)


def _initialise_more_registers(program: Program) -> None:
    """Pad the user registers, and move the workgroup's ids back to where the code has them."""
    descriptor = {"system_sgpr_workgroup_id_x": 1} | program.descriptor
    ids = sum(value for name, value in descriptor.items() if name.startswith("system_sgpr_"))
    given = preloaded(program).sgprs
    if (padding := _FEWEST_INITIALISED - given) <= 0:
        return
    program.descriptor["user_sgpr_count"] = _FEWEST_INITIALISED - ids
    moves = [
        Instruction("s_mov_b32", (Reg(File.SGPR, number), Reg(File.SGPR, number + padding)))
        for number in range(given - ids, given)
    ]
    heading = f"This GPU must start a wave with {_FEWEST_INITIALISED} scalar registers set"
    program.blocks.insert(0, Block(None, moves, heading=heading))
