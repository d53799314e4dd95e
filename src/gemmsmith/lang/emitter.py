"""The layer under the language: virtual registers, and instructions with legal operands.

An instruction that only computes a new value is remembered, so asking again reuses the result,
and it is dropped if nothing reads it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gemmsmith.ir.program import Block, Instruction, Operand
from gemmsmith.ir.registers import EXEC, EXEC_LO, File, Reg, Virtual
from gemmsmith.isa.dialect import dialect
from gemmsmith.isa.targets import Feature, Target

Source = Reg | int | float
"""An integer is a bit pattern. A float must be one of `INLINE_FLOATS`."""

INLINE_FLOATS = (0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0)

_SHORT_FORMS: dict[str, str | None] = {
    **{
        name: name
        for name in (
            "v_add_nc_u32", "v_and_b32", "v_or_b32", "v_xor_b32", "v_min_u32", "v_max_u32",
            "v_min_i32", "v_max_i32", "v_mul_u32_u24", "v_add_f32", "v_mul_f32", "v_min_f32",
            "v_max_f32",
        )
    },
    "v_sub_nc_u32": "v_subrev_nc_u32",
    "v_sub_f32": "v_subrev_f32",
    "v_lshlrev_b32": None,
    "v_lshrrev_b32": None,
    "v_ashrrev_i32": None,
}  # fmt: skip
"""Instructions with a 32-bit encoding, whose second source must be a vector register, and the
instruction that does the same with the sources exchanged."""


def is_vector(source: Operand) -> bool:
    return type(source) is Reg and source.file is not File.SGPR


def _is_literal(source: Operand) -> bool:
    return type(source) is int and not -16 <= source <= 64


def _as_word(source: Source) -> Source:
    if type(source) is not int:
        return source
    word = source & 0xFFFF_FFFF
    return word - (1 << 32) if word >= (1 << 32) - 16 else word


class Emitter:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.dialect = dialect(target)
        self.blocks = [Block()]
        self.mask_size = target.wave_size // 32
        self.exec = EXEC if self.mask_size == 2 else EXEC_LO
        self._spelled: dict[str, str] = {}
        self._known: dict[tuple[object, ...], Reg] = {}
        self._constants: set[Virtual | None] = set()
        self._origins: dict[Virtual | None, tuple[str, tuple[Source, ...]]] = {}
        self._removable: set[Instruction] = set()

    def new(self, file: File, size: int = 1, name: str = "", bank: int | None = None) -> Reg:
        if file is File.SGPR:
            align = min(size, 4) if size != 3 else 4
        else:
            align = 2 if size > 1 and Feature.ALIGNED_TUPLES in self.target.features else 1
        return Virtual(file, size, name, align, bank=bank).whole

    def never_changes(self, reg: Reg) -> Reg:
        """Promise that `reg` is not written again, so what is computed from it can be reused."""
        self._constants.add(reg.virtual)
        return reg

    def is_constant(self, reg: Reg) -> bool:
        return reg.virtual in self._constants

    def redirect(self, result: Reg, destination: Reg) -> bool:
        """Repeat the instruction just emitted, which made `result`, into `destination`.

        That saves a copy: the first is dropped unless something else reads it.
        """
        last = self.blocks[-1].instructions[-1:]
        if not last or last[0] not in self._removable or last[0].operands[0] != result:
            return False
        if (result.file, result.size) != (destination.file, destination.size):
            return False
        again = replace(last[0], operands=(destination, *last[0].operands[1:]))
        self.blocks[-1].instructions.append(again)
        return True

    def origin(self, reg: Reg) -> tuple[str, tuple[Source, ...]]:
        """The instruction that computed `reg` and its sources, if those still hold."""
        return self._origins.get(reg.virtual, ("", ()))

    def emit(
        self,
        mnemonic: str,
        *operands: Operand,
        modifiers: tuple[str, ...] = (),
        comment: str = "",
        regions: frozenset[str] | None = None,
    ) -> Instruction:
        if mnemonic not in self._spelled:
            self._spelled[mnemonic] = self.dialect.spell(mnemonic)
        instruction = Instruction(self._spelled[mnemonic], operands, modifiers, comment, regions)
        self.blocks[-1].instructions.append(instruction)
        return instruction

    def for_masks(self, stem: str) -> str:
        """The scalar instruction of a lane mask's width."""
        return f"{stem}_b{self.target.wave_size}"

    def salu(self, mnemonic: str, *sources: Source, size: int = 1, into: Reg | None = None) -> Reg:
        return self._compute(mnemonic, self.scalar_sources(*sources), File.SGPR, size, into, ())

    def scalar_sources(self, *sources: Source) -> tuple[Source, ...]:
        words = tuple(map(_as_word, sources))
        if len(words) == 2 and words[0] != words[1] and all(map(_is_literal, words)):
            return self.salu("s_mov_b32", words[0]), words[1]
        return words

    def valu(
        self,
        mnemonic: str,
        *sources: Source,
        size: int = 1,
        into: Reg | None = None,
        file: File = File.VGPR,
        modifiers: tuple[str, ...] = (),
    ) -> Reg:
        words = tuple(map(_as_word, sources))
        if mnemonic in _SHORT_FORMS:
            exchanged = _SHORT_FORMS[mnemonic]
            if exchanged and not is_vector(words[1]) and is_vector(words[0]):
                mnemonic, words = exchanged, words[::-1]
            if not is_vector(words[1]):
                words = self.vector_sources(*words)
        elif len(words) > 1:
            words = self.vector_sources(*words)
        return self._compute(mnemonic, words, file, size, into, modifiers)

    def vector_sources(self, *sources: Source) -> tuple[Source, ...]:
        """Sources that a 64-bit vector encoding can read. The last keep their place longest."""
        scalars: list[Source] = []
        legal = []
        for source in map(_as_word, reversed(sources)):
            if _is_literal(source) and source not in scalars:
                one_already = any(type(each) is int for each in scalars)
                if one_already or not self.dialect.literals_everywhere:
                    source = self.salu("s_mov_b32", source)
            is_scalar = _is_literal(source) or (type(source) is Reg and not is_vector(source))
            if is_scalar and source not in scalars:
                if len(scalars) < self.dialect.scalar_sources:
                    scalars.append(source)
                else:
                    source = self.in_vector(source)
            legal.append(source)
        return tuple(reversed(legal))

    def in_vector(self, source: Source) -> Reg:
        if type(source) is Reg and source.file is File.VGPR:
            return source
        if type(source) is not Reg or source.size == 1:
            accumulator = type(source) is Reg and source.file is File.AGPR
            return self.valu("v_accvgpr_read_b32" if accumulator else "v_mov_b32", source)
        key = ("copy", source)
        if key not in self._known:
            copy = self.never_changes(self.new(File.VGPR, source.size))
            self.move(copy, source)
            if source.virtual not in self._constants:
                return copy
            self._known[key] = copy
        return self._known[key]

    def move(self, destination: Reg, source: Source) -> None:
        """Copy registers of any file, or fill every register with a constant."""
        if destination.file is File.SGPR and is_vector(source):
            raise TypeError("a per-lane value cannot go into a scalar: take .first_lane()")
        for index in range(destination.size):
            part = source.part(index) if type(source) is Reg else _as_word(source)
            if destination.file is File.AGPR:
                mnemonic = "v_accvgpr_write_b32"
            elif type(part) is Reg and part.file is File.AGPR:
                mnemonic = "v_accvgpr_read_b32"
            else:
                mnemonic = f"{destination.file}_mov_b32"
            self.emit(mnemonic, destination.part(index), part)

    def _compute(
        self,
        mnemonic: str,
        sources: tuple[Source, ...],
        file: File,
        size: int,
        into: Reg | None,
        modifiers: tuple[str, ...],
    ) -> Reg:
        if into is not None:
            self.emit(mnemonic, into, *sources, modifiers=modifiers)
            return into
        # 1 and 1.0 are different operands.
        key = (mnemonic, modifiers, *(str(s) if type(s) is float else s for s in sources))
        if key in self._known:
            return self._known[key]
        result = self.never_changes(self.new(file, size))
        self._removable.add(self.emit(mnemonic, result, *sources, modifiers=modifiers))
        if all(type(s) is not Reg or s.virtual in self._constants for s in sources):
            self._known[key] = result
            self._origins[result.virtual] = mnemonic, sources
        return result

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that may be skipped, or run by only some lanes: its results are not reused."""
        outer = self._known
        self._known = dict(outer)
        yield
        self._known = outer

    @contextmanager
    def aside(self) -> Iterator[list[Instruction]]:
        """Collect straight-line code in a list, for the caller to place."""
        self.blocks.append(Block())
        yield self.blocks[-1].instructions
        self.blocks.pop()

    def forget(self) -> None:
        """Compute values afresh from here, instead of holding them in registers until now."""
        self._known = {}
        self._origins = {}

    def drop_unused(self) -> None:
        read: set[Virtual | None] = set()
        for block in reversed(self.blocks):
            kept = []
            for instruction in reversed(block.instructions):
                values = [o.virtual for o in instruction.operands if type(o) is Reg]
                if instruction not in self._removable or values[0] in read:
                    read.update(values)
                    kept.append(instruction)
            block.instructions = kept[::-1]
