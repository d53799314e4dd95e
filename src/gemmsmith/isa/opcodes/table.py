"""Reading the opcode tables.

A table file has sections headed by the targets that share them. In a section, each shape is
followed by the indented opcodes (in hexadecimal) that have it:

    [gfx942 gfx950]
    vop3 _e64 | vdst*2 src0*2:b64+neg+abs src1 | clamp omod
        288=v_ldexp_f64

A shape is a format with the suffix that LLVM prints, the operands in printed order, and the
modifiers. An operand is a field of the format, `vcc` or `literal`, followed by:

- `*width` in registers, if more than one; `*8/4` gives the widths in wave32 and wave64;
- `:type` of a constant in it, if not 32 bits: `f16`, `bf16`, `i16` or `b64`;
- `+flag` for each of the field's flags that it honours, or `+agpr` if it is always one.

A modifier may be `:signed`. One that LLVM prints as a list gives the bit that each place shows
(`op_sel:013`), and ends in `!` if LLVM leaves it out when all are one. DPP and SDWA rows leave out
the mnemonic, which is that of the plain format's opcode.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gemmsmith.isa.opcodes.families import family_of, formats_of, tabled_as
from gemmsmith.isa.opcodes.fields import Format
from gemmsmith.isa.opcodes.names import canonical_name
from gemmsmith.isa.opcodes.roles import is_read, is_written, operand_roles

_TABLES = Path(__file__).parent / "tables"
_OPERAND = re.compile(r"(\w+)(?:\*(\d+)(?:/(\d+))?)?(?::(\w+))?((?:\+\w+)*)")


@dataclass(frozen=True)
class OperandSpec:
    """One operand of an instruction, in its fullest form.

    Modifiers can change some: a buffer's `vaddr` has a register for each of `idxen` and `offen`,
    a global `vaddr` is a pair where `saddr` is off, an atomic has `dst` only when it returns a
    value (in `data`, for buffers and scalar memory), and `f8f6f4` sources shrink with their type.
    """

    role: str  # dst, sdst, src0, vaddr, data, ...
    field: str  # a field of the format, `vcc` or `literal`
    kind: str  # scalar, vector, source, sdwa, immediate or literal
    width: int  # in 32-bit registers
    type: str  # of a constant: b32, b64, f16, bf16 or i16; `signed` for an immediate
    flags: frozenset[str]  # neg, abs, sext, high, acc (may be an AGPR), agpr (must be), sve
    read: bool
    written: bool


@dataclass(frozen=True)
class ModifierSpec:
    """One modifier that an instruction takes."""

    name: str
    key: str  # in `Format.modifiers`
    signed: bool
    layout: str  # for a list such as op_sel: the bit that each place shows, or `-`
    defaults_to_ones: bool


@dataclass(frozen=True, eq=False)
class Form:
    """One encoding of one instruction."""

    mnemonic: str  # LLVM's for the target, without a suffix
    suffix: str  # _e32, _e64, _dpp, _e64_dpp, _sdwa or nothing
    name: str  # the same on every target
    generation: int
    format: Format
    opcode: int
    operands: tuple[OperandSpec, ...]
    modifiers: tuple[ModifierSpec, ...]


class Table:
    """A target's instructions. Rows are parsed when they are first asked for."""

    def __init__(self, arch: str, wave_size: int) -> None:
        self.family = family_of(arch)
        self.formats = formats_of(self.family.generation)
        self.wave_size = wave_size
        self._blocks: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._rows: dict[str, dict[int, tuple[str, str]]] = {}
        text = (_TABLES / f"{self.family.name}.txt").read_text(encoding="utf-8")
        for section in text.split("\n[")[1:]:
            targets, _, body = section.partition("]\n")
            if tabled_as(arch) in targets.split():
                for line in body.replace("\n    ", "\t").splitlines():
                    shape, _, opcodes = line.partition("\t")
                    self._blocks[shape.partition(" ")[0]].append((shape, opcodes))

    def rows(self, format_name: str) -> dict[int, tuple[str, str]]:
        """The shape and mnemonic of each opcode of a format."""
        if format_name not in self._rows:
            rows = self._rows[format_name] = {}
            for shape, opcodes in self._blocks.get(format_name, ()):
                for entry in opcodes.split():
                    number, _, mnemonic = entry.partition("=")
                    rows[int(number, 16)] = shape, mnemonic
        return self._rows[format_name]

    def form(self, encoding: Format, opcode: int) -> Form | None:
        """The instruction with this opcode, if the target has one."""
        row = self.rows(encoding.name).get(opcode)
        if row is None:
            return None
        mnemonic = row[1] or self.rows(encoding.encoding)[opcode][1]
        heading, operands, modifiers = row[0].split("|")
        name = canonical_name(mnemonic)
        parsed = _OPERAND.findall(operands)
        roles = operand_roles(mnemonic, name, [entry[0] for entry in parsed])
        specs = (self._operand(encoding, name, *pair) for pair in zip(roles, parsed, strict=True))
        return Form(
            mnemonic,
            heading.removeprefix(encoding.name).strip(),
            name,
            self.family.generation,
            encoding,
            opcode,
            tuple(specs),
            tuple(map(_modifier, modifiers.split())),
        )

    def __iter__(self) -> Iterator[Form]:
        for encoding in self.formats.values():
            forms = (self.form(encoding, opcode) for opcode in self.rows(encoding.name))
            yield from filter(None, forms)

    def _operand(self, encoding: Format, name: str, role: str, entry: list[str]) -> OperandSpec:
        field, narrow, wide, constant, flags = entry
        kind = {"vcc": "scalar", "literal": "literal"}.get(field) or encoding.fields[field].kind
        return OperandSpec(
            role,
            field,
            kind,
            int(wide if wide and self.wave_size == 64 else narrow or 1),
            constant or "b32",
            frozenset(flags.split("+")[1:]),
            read=kind != "immediate" and is_read(name, role),
            written=is_written(name, role),
        )


@cache
def _modifier(entry: str) -> ModifierSpec:
    key, _, detail = entry.partition(":")
    layout = "" if detail == "signed" else detail.rstrip("!")
    return ModifierSpec(key.partition(".")[0], key, detail == "signed", layout, "!" in detail)


@cache
def table_for(arch: str, wave_size: int) -> Table:
    """The shared table of a target at one wave size."""
    return Table(arch, wave_size)
