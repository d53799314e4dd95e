"""A code object's instructions, each decoded and compiled when a wave first reaches it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import cache
from importlib import import_module
from weakref import WeakKeyDictionary

from gemmsmith.emu.batch import FIRST_VECTOR_BIT, SCALAR_PLACES, scalar_bits
from gemmsmith.emu.decode import MATRIX_NAMES, Instruction, decoder_for
from gemmsmith.emu.indexing import compile_relative, indexed, is_relative
from gemmsmith.emu.loading.codeobject import CodeObject
from gemmsmith.emu.op import Op, vector_rows
from gemmsmith.emu.state.cohort import Action
from gemmsmith.errors import GemmsmithError

Compiler = Callable[[Op], Action]

ADDRESS_BITS = 32

# Imported on first use, as a module of `gemmsmith.emu` and a function in it.
_SCALAR = ("scalar", "compile_scalar")
_VECTOR = ("valu", "compile_valu")
_FLAT = ("memory.flat", "compile_flat")
_COMPILERS = {
    **dict.fromkeys(("sop1", "sop2", "sopc", "sopk", "sopp"), _SCALAR),
    **dict.fromkeys(("vop1", "vop2", "vopc", "vop3", "vop3p", "vopd"), _VECTOR),
    **dict.fromkeys(("flat", "global", "scratch"), _FLAT),
    "matrix": ("matrix", "compile_matrix"),
    "smem": ("memory.smem", "compile_smem"),
    "ds": ("memory.ds", "compile_ds"),
    "buffer": ("memory.buffers", "compile_buffer"),
    "tensor": ("memory.tensor", "compile_tensor"),
}

_Encoding = tuple[tuple[str, int, bool], int, bytes]
_FIRSTS: dict[_Encoding, Op] = {}
"""Three in four of a generated kernel's instructions have been seen in it, or in an earlier one."""
_MOST_REMEMBERED = 12_000


class Program:
    """Compiled instructions, by address and by how vector registers are being numbered."""

    def __init__(self, code: CodeObject, wave_size: int) -> None:
        self.name, self.image = code.name, code.image
        self.machine, self.ecc = code.machine, code.ecc
        self.wave_size = wave_size
        self.ops: dict[int, Op] = {}  # by address | numbering << ADDRESS_BITS
        self._kind = self.machine.processor, wave_size, self.ecc
        self._decoder = decoder_for(code.arch, wave_size)
        rows = vector_rows(self.machine)
        self._missing = ~(scalar_bits(0, SCALAR_PLACES) | (1 << rows) - 1 << FIRST_VECTOR_BIT)

    def compile_at(self, address: int, numbering: int) -> Op:
        """`numbering` is the state of `s_set_vgpr_msb`, or on gfx9 of `s_set_gpr_idx_on`."""
        try:
            inst = self._decoder.decode(self.image, address, address)
            if numbering:
                gfx9 = self.machine.generation == 9
                inst = indexed(inst, numbering) if gfx9 else inst.in_banks(numbering)
            key = self._kind, numbering, self.image[address : address + inst.size]
            op = first.twin(inst) if (first := _FIRSTS.get(key)) else self._first(key, inst)
        except GemmsmithError as error:
            raise GemmsmithError(f"{self.name}: {error}") from error
        self.ops[address | numbering << ADDRESS_BITS] = op
        return op

    def _first(self, key: _Encoding, inst: Instruction) -> Op:
        op = self.compile(inst)
        if not op.is_tied:
            if len(_FIRSTS) >= _MOST_REMEMBERED:
                _FIRSTS.clear()
            _FIRSTS[key] = op
        return op

    def compile(self, inst: Instruction) -> Op:
        """Compile an instruction whose registers have their final numbers."""
        op = Op(inst, self.machine, self.wave_size, self.ecc)
        if inst.name == "s_setvskip":
            op.skips_to, op.is_tied = self._end_of_skip(op.next), True
        kind = "matrix" if inst.name.startswith(MATRIX_NAMES) else inst.encoding
        if kind not in _COMPILERS:
            raise op.unsupported()
        op.step = compile_relative(op, self.compile) if is_relative(inst) else _compiler(kind)(op)
        op.touches = op.reads | op.writes
        if op.touches & self._missing:
            raise op.unsupported("a register past the end of its file")
        return op

    def _end_of_skip(self, address: int) -> int | None:
        """The next `s_setvskip`, if only vector instructions lie before it: a jump skips those."""
        with suppress(GemmsmithError):
            while not (inst := self._decoder.decode(self.image, address, address)).name.startswith(
                "s_"
            ):
                address += inst.size
            return address if inst.name == "s_setvskip" else None
        return None


_PROGRAMS: WeakKeyDictionary[CodeObject, dict[int, Program]] = WeakKeyDictionary()


def program_for(code: CodeObject, wave_size: int) -> Program:
    """The program that every run of `code` at this wave size shares."""
    programs = _PROGRAMS.setdefault(code, {})
    if wave_size not in programs:
        programs[wave_size] = Program(code, wave_size)
    return programs[wave_size]


def patched(code: CodeObject, changes: Mapping[int, bytes]) -> CodeObject:
    """A copy with other instructions at some addresses. It shares the rest, as far as compiled."""
    image, changed = bytearray(code.image), copy(code)
    for address, encoded in changes.items():
        image[address : address + len(encoded)] = encoded
    changed.image = bytes(image)
    for wave_size, program in list(_PROGRAMS.get(code, {}).items()):
        kept = {key: op for key, op in program.ops.items() if op.inst.address not in changes}
        program_for(changed, wave_size).ops = kept
    return changed


@cache
def _compiler(kind: str) -> Compiler:
    module, function = _COMPILERS[kind]
    compiler: Compiler = getattr(import_module(f"gemmsmith.emu.{module}"), function)
    return compiler
