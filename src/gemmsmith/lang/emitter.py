"""The layer under the language: virtual registers, and instructions with legal operands.

Code that only computes a new value is remembered, so asking again reuses the result, and it is
dropped if nothing reads it. Such a value never changes, so one that would be a variable's own
register is a `snapshot` of it instead.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.program import Block, Instruction, Operand
from gemmsmith.ir.registers import EXEC, EXEC_LO, File, Reg, Virtual
from gemmsmith.isa.dialect import dialect
from gemmsmith.isa.targets import Feature, Target
from gemmsmith.isa.units import Unit, unit_of
from gemmsmith.lang.authors import ACCESSES, author_line, has_author
from gemmsmith.lang.lifetimes import Lifetimes
from gemmsmith.lang.sources import SHORT_FORMS, Source, as_word, copier, is_literal, is_vector
from gemmsmith.passes.lowering.sink import sink

_SNAPSHOT_REACH = 32
"""Instructions after a snapshot within which its original is looked at in its place."""

_AGPR = File.AGPR  # An enum's members are slow to look up.

_NOT_UNIFORM = (
    "a value that differs between lanes is given where the wave needs just one. "
    "Take its .first_lane(), or make the variable with per_lane=True."
)


def _key(name: str, modifiers: tuple[str, ...], sources: tuple[Source, ...]) -> tuple[object, ...]:
    # 1 and 1.0 are different operands.
    return name, modifiers, *[str(each) if type(each) is float else each for each in sources]


class Emitter:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.dialect = dialect(target)
        self.blocks = [Block()]
        self.mask_size = target.wave_size // 32
        self.exec = EXEC if self.mask_size == 2 else EXEC_LO
        self.lane_mask: object | None = None
        """Stands for the per-lane condition in force. None while every lane is active."""
        self.variables: dict[Virtual | None, object | None] = {}
        """Each variable, and the lane mask that it was made under."""
        self.lifetimes = Lifetimes(target)
        self.lds_regions: set[str] = set()
        self.ended = False
        self._has_author = has_author()
        self._spelled: dict[str, str] = {}
        self._known: dict[tuple[object, ...], Reg] = {}
        self._constants: set[Virtual | None] = set()
        self._origins: dict[Virtual | None, tuple[str, tuple[Source, ...]]] = {}
        self._only_for: dict[Instruction, Virtual | None] = {}
        self.deferred: set[Instruction] = set()
        """Arithmetic that may wait until its result is needed."""
        self.movable_loads: dict[Instruction, bool] = {}
        """Those that may issue early, and whether nothing writes their memory."""
        self._repeatable: Instruction | None = None
        self._snapshots: dict[Virtual | None, tuple[Reg, list[Instruction], int]] = {}

    def new(self, file: File, size: int = 1, name: str = "", bank: int | None = None) -> Reg:
        if size == 1:
            align = 1
        elif file is File.SGPR:
            align = min(size, 4) if size != 3 else 4
        else:
            align = 2 if Feature.ALIGNED_TUPLES in self.target.features else 1
        return Virtual(file, size, name, align, None, bank).whole

    def is_aligned(self, reg: Reg) -> bool:
        """Whether one operand can name these registers of a larger value."""
        if reg.file is File.SGPR:
            return reg.start % min(reg.size, 4) == 0
        even = reg.size == 1 or reg.start % 2 == 0
        return even or Feature.ALIGNED_TUPLES not in self.target.features

    def never_changes(self, reg: Reg) -> Reg:
        """Promise that `reg` is not written again, so what is computed from it can be reused."""
        self._constants.add(reg.virtual)
        self.lifetimes.made(reg)
        return reg

    def is_constant(self, reg: Reg) -> bool:
        return reg.virtual in self._constants

    def require_all_lanes(self, what: str) -> None:
        if self.lane_mask is not None:
            raise GemmsmithError(
                f"{what} acts on the whole wave, and some lanes may be off here. Move it out of "
                "the per-lane k.when, or branch on that condition's .any()."
            )

    def snapshot(self, reg: Reg) -> Reg:
        """What `reg` holds now, whatever is written to it later."""
        if reg.virtual in self._constants:
            return reg
        copy = self.join(*map(reg.part, range(reg.size)))
        code = self.blocks[-1].instructions
        self._snapshots[copy.virtual] = reg, code, len(code)
        return copy

    def current(self, source: Reg) -> Reg:
        """A snapshot's original if that has plainly not changed, which leaves the copy unused."""
        if source.virtual not in self._snapshots:
            return source
        original, code, taken = self._snapshots[source.virtual]
        near = code is self.blocks[-1].instructions and len(code) - taken <= _SNAPSHOT_REACH
        if not near or original.file is not source.file:
            return source
        for instruction in code[taken:]:
            for operand in instruction.operands[:1]:
                if type(operand) is Reg and operand.virtual is original.virtual:
                    return source
        return original.part(source.start, source.size)

    def redirect(self, result: Reg, destination: Reg) -> bool:
        """Repeat the instruction just emitted, which made `result`, into `destination`.

        That saves a copy: the first is dropped unless something else reads it.
        """
        code, last = self.blocks[-1].instructions, self._repeatable
        if not code or code[-1] is not last or last.operands[0] != result:
            return False
        if (result.file, result.size) != (destination.file, destination.size):
            return False
        if not self.is_aligned(destination):
            return False
        self.emit(last.mnemonic, destination, *last.operands[1:], modifiers=last.modifiers)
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
        if self.ended:
            raise GemmsmithError("this kernel has been assembled and can take no more code.")
        if mnemonic not in self._spelled:
            spelled = self.dialect.spell(mnemonic)
            self._spelled |= {mnemonic: spelled, spelled: spelled}
        mnemonic = self._spelled[mnemonic]
        if self._has_author and not comment and mnemonic.startswith(ACCESSES):
            comment = author_line()
        instruction = Instruction(mnemonic, operands, modifiers, comment, regions)
        watched = self.lifetimes.watched
        for operand in operands:
            if type(operand) is Reg and operand.virtual in watched:
                self.lifetimes.mention(instruction, operand, masked=self.lane_mask is not None)
        self.blocks[-1].instructions.append(instruction)
        return instruction

    def for_masks(self, stem: str) -> str:
        """The scalar instruction of a lane mask's width."""
        return f"{stem}_b{self.target.wave_size}"

    def salu(self, mnemonic: str, *sources: Source, size: int = 1, into: Reg | None = None) -> Reg:
        return self._compute(mnemonic, self.scalar_sources(*sources), File.SGPR, size, into, ())

    def scalar_sources(self, *sources: Source) -> tuple[Source, ...]:
        words = tuple(map(self._operand, sources))
        if any(map(is_vector, words)):
            raise GemmsmithError(_NOT_UNIFORM)
        if len(words) == 2 and words[0] != words[1] and all(map(is_literal, words)):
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
        words = tuple(map(self._operand, sources))
        if mnemonic in SHORT_FORMS:
            exchanged = SHORT_FORMS[mnemonic]
            if exchanged and not is_vector(words[1]) and is_vector(words[0]):
                mnemonic, words = exchanged, words[::-1]
            if not is_vector(words[1]):
                words = self.vector_sources(*words)
        elif len(words) > 1:
            words = self.vector_sources(*words)
        return self._compute(mnemonic, words, file, size, into, modifiers)

    def _operand(self, source: Source) -> Source:
        return self.readable(source) if type(source) is Reg else as_word(source)

    def readable(self, reg: Reg) -> Reg:
        """`reg` or a copy of it, as one operand of arithmetic or as an address."""
        if reg.virtual in self._snapshots:
            reg = self.current(reg)
        if reg.file is _AGPR or (reg.size > 1 and not self.is_aligned(reg)):
            return self.join(*map(reg.part, range(reg.size)))
        return reg

    def vector_sources(self, *sources: Source) -> tuple[Source, ...]:
        """Sources that a 64-bit vector encoding can read. The last keep their place longest."""
        scalars: list[Source] = []
        legal = []
        for source in map(self._operand, reversed(sources)):
            if is_literal(source) and source not in scalars:
                one_already = any(type(each) is int for each in scalars)
                if one_already or not self.dialect.literals_everywhere:
                    source = self.salu("s_mov_b32", source)
            is_scalar = is_literal(source) or (type(source) is Reg and not is_vector(source))
            if is_scalar and source not in scalars:
                if len(scalars) < self.dialect.scalar_sources:
                    scalars.append(source)
                else:
                    source = self.in_vector(source)
            legal.append(source)
        return tuple(reversed(legal))

    def in_vector(self, source: Source) -> Reg:
        if type(source) is not Reg:
            return self.join(source, file=File.VGPR)
        if source.file is File.VGPR:
            return source
        return self.join(*map(source.part, range(source.size)), file=File.VGPR)

    def join(self, *words: Source, file: File | None = None) -> Reg:
        """New consecutive registers that hold these words."""
        file = file or (File.VGPR if any(map(is_vector, words)) else File.SGPR)
        if len(words) == 1:
            word = self.current(words[0]) if type(words[0]) is Reg else as_word(words[0])
            return self._compute(copier(file, word), (word,), file, 1, None, ())

        def fill(result: Reg) -> None:
            for index, word in enumerate(words):
                self.move(result.part(index), word)

        return self.derive(f"join_{file}", words, file, len(words), fill)

    def move(self, destination: Reg, source: Source) -> None:
        """Copy registers of any file, or fill every register with a constant."""
        if destination.file is File.SGPR and is_vector(source):
            raise GemmsmithError(_NOT_UNIFORM)
        source = self.current(source) if type(source) is Reg else as_word(source)
        order = range(destination.size)
        if type(source) is Reg and source.virtual is destination.virtual:
            if source == destination:
                return
            order = order[::-1] if source.start < destination.start else order
        elif self._moves_in_pairs(destination, source):
            for index in order[::2]:
                pair = source.part(index, 2) if type(source) is Reg else source
                self.emit("v_mov_b64", destination.part(index, 2), pair)
            return
        for index in order:
            word = source.part(index) if type(source) is Reg else source
            if destination.file is File.AGPR and (type(word) is Reg or is_literal(word)):
                word = self.in_vector(word)
            self.emit(copier(destination.file, word), destination.part(index), word)

    def _moves_in_pairs(self, destination: Reg, source: Source) -> bool:
        """Of constants, only zero is the same word twice over as a 64-bit operand."""
        runs = (destination, source) if type(source) is Reg else (destination,)
        return (
            Feature.VECTOR_MOVE_64 in self.target.features
            and (type(source) is Reg or (type(source) is int and source == 0))
            and destination.size % 2 == 0
            and all(run.file is File.VGPR and run.start % 2 == 0 for run in runs)
        )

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
        key = _key(mnemonic, modifiers, sources)
        if key in self._known:
            return self._known[key]
        result = self.never_changes(self.new(file, size))
        self._repeatable = self.emit(mnemonic, result, *sources, modifiers=modifiers)
        self._only_for[self._repeatable] = result.virtual
        if self._all_constant(sources):
            self._known[key] = result
            self._origins[result.virtual] = mnemonic, sources
        return result

    def derive(
        self,
        name: str,
        sources: tuple[Source, ...],
        file: File,
        size: int,
        write: Callable[[Reg], object],
    ) -> Reg:
        """A value that takes several instructions, reused and dropped as that of one is."""
        key = _key(name, (), sources)
        if key in self._known:
            return self._known[key]
        code = self.blocks[-1].instructions
        start, result = len(code), self.new(file, size)
        write(result)
        for instruction in code[start:]:
            self._only_for.setdefault(instruction, result.virtual)
        if self._all_constant(sources):
            self._known[key] = result
        return self.never_changes(result)

    def _all_constant(self, sources: tuple[Source, ...]) -> bool:
        for source in sources:
            if type(source) is Reg and source.virtual not in self._constants:
                return False
        return True

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code whose results are not reused after it."""
        outer = self._known
        self._known = dict(outer)
        yield
        self._known = outer

    @contextmanager
    def aside(self) -> Iterator[list[Instruction]]:
        """Collect straight-line code in a list, for the caller to place."""
        self.blocks.append(Block())
        with self.scope():
            yield self.blocks[-1].instructions
        self.blocks.pop()

    @contextmanager
    def recording(self) -> Iterator[list[Instruction]]:
        """When the block ends, the list has what was emitted in it."""
        first, skipped = len(self.blocks) - 1, len(self.blocks[-1].instructions)
        code: list[Instruction] = []
        yield code
        code += self.blocks[first].instructions[skipped:]
        code += (each for block in self.blocks[first + 1 :] for each in block.instructions)

    def forget(self) -> None:
        """Compute values afresh from here, instead of holding them in registers until now."""
        self._known = {}
        self._origins = {}

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """The arithmetic written here may wait until its result is needed."""
        code = self.blocks[-1].instructions
        start = len(code)
        yield
        self.deferred.update(
            each
            for each in code[start:]
            if unit_of(each.mnemonic) in (Unit.VALU, Unit.SALU)
            and (each in self._only_for or unit_of(each.mnemonic) is Unit.VALU)
        )

    def settle(self, blocks: Sequence[Block]) -> None:
        """Drop what is unused and place what is deferred, in blocks whose values end with them."""
        self._drop_unused(blocks)
        if self.deferred:
            sink(blocks, self.deferred, self.target)
            self.deferred.difference_update(*(block.instructions for block in blocks))

    def _drop_unused(self, blocks: Sequence[Block]) -> None:
        read: set[Virtual | None] = {None}
        for block in reversed(blocks):
            kept = []
            for instruction in reversed(block.instructions):
                if self._only_for.get(instruction) in read:
                    read.update([o.virtual for o in instruction.operands if type(o) is Reg])
                    kept.append(instruction)
            block.instructions = kept[::-1]
