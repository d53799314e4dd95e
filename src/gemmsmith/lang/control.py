"""Branches, loops, lane masks and barriers, as `with` blocks."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gemmsmith.ir.program import Block, Label
from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.targets import Target
from gemmsmith.lang.conditions import Condition
from gemmsmith.lang.emitter import Emitter
from gemmsmith.lang.values import Value


class Control(Emitter):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._labels: Counter[str] = Counter()

    def label(self, name: str) -> Label:
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"{name!r} cannot name a label: use letters, digits and _")
        self._labels[name] += 1
        count = self._labels[name]
        return Label(f".L{name}" if count == 1 else f".L{name}.{count}")

    def start_block(self, label: Label | None = None) -> Block:
        last = self.blocks[-1]
        if last.instructions or (label and last.label):
            self.blocks.append(Block())
        if label:
            self.blocks[-1].label = label.name
        return self.blocks[-1]

    def section(self, heading: str) -> None:
        """Begin a part of the kernel, under a comment."""
        self.start_block().heading = heading
        self.forget()

    def jump(self, label: Label, when: Condition | None = None) -> None:
        if when is None:
            self.emit("s_branch", label)
        else:
            when.set_condition_code()
            self.emit("s_cbranch_scc1", label)
        self.start_block()

    @contextmanager
    def when(self, condition: Condition, name: str = "skip") -> Iterator[None]:
        """Run the block if a uniform condition holds, or in the lanes where a per-lane one does."""
        if condition.uniform:
            past = self.label(name)
            self.jump(past, ~condition)
            with self.scope():
                yield
            self.start_block(past)
        else:
            with self.lane_masks() as masks, masks.only(condition):
                yield

    def either(self, condition: Condition, name: str = "otherwise") -> Iterator[bool]:
        """Loop over this to write both ways of a uniform branch: True first, then False."""
        other, past = self.label(name), self.label(f"{name}_done")
        self.jump(other, ~condition)
        with self.scope():
            yield True
        self.jump(past)
        self.start_block(other)
        with self.scope():
            yield False
        self.start_block(past)

    def switch(self, selector: Value, cases: int, name: str = "case") -> Iterator[int]:
        """Loop over this to write the code for each value of `selector` below `cases`."""
        past = self.label(f"{name}s_done")

        def among(first: int, end: int) -> Iterator[int]:
            if end - first == 1:
                with self.scope():
                    yield first
                if end < cases:
                    self.jump(past)
                return
            middle = (first + end) // 2
            upper = self.label(f"{name}_{middle}")
            self.jump(upper, selector >= middle)
            yield from among(first, middle)
            self.start_block(upper)
            yield from among(middle, end)

        yield from among(0, cases)
        self.start_block(past)

    @contextmanager
    def loop(self, name: str = "loop") -> Iterator["Loop"]:
        """A block that runs again when it says so. Set its variables before it."""
        loop = Loop(self, self.label(name), self.label(f"{name}_done"))
        self.start_block(loop.top)
        with self.scope():
            yield loop
        self.start_block(loop.past)

    def exit_if(self, condition: Condition) -> None:
        """End the wave if a uniform condition holds."""
        with self.when(condition, "in_range"):
            self.emit("s_endpgm")

    @contextmanager
    def lane_masks(self) -> Iterator["LaneMasks"]:
        """For several masked steps in a row, which then save the active lanes only once."""
        saved = self.new(File.SGPR, self.mask_size)
        self.emit(self.for_masks("s_mov"), saved, self.exec)
        yield LaneMasks(self, saved)

    def barrier(self, *regions: str, comment: str = "") -> None:
        """Wait for the workgroup, once this wave is done with these LDS regions, or with all."""
        for mnemonic, operands in self.dialect.barrier:
            self.emit(mnemonic, *operands, regions=frozenset(regions) or None, comment=comment)
            comment = ""


@dataclass(frozen=True)
class Loop:
    k: Control
    top: Label
    past: Label

    def exit_if(self, condition: Condition) -> None:
        self.k.jump(self.past, condition)

    def repeat_if(self, condition: Condition) -> None:
        self.k.jump(self.top, condition)

    def repeat(self) -> None:
        self.k.jump(self.top)


@dataclass(frozen=True)
class LaneMasks:
    k: Control
    saved: Reg

    @contextmanager
    def only(self, condition: Condition) -> Iterator["LaneMasks"]:
        self.narrow(condition)
        with self.k.scope():
            yield self
        self.restore()

    def narrow(self, condition: Condition, also: Condition | None = None) -> None:
        """Leave active the lanes where both hold. They must have been compared while active."""
        k = self.k
        k.emit(
            k.for_masks("s_and"),
            k.exec,
            condition.mask(),
            also.mask() if also is not None else self.saved,
        )

    def restore(self) -> None:
        self.k.emit(self.k.for_masks("s_mov"), self.k.exec, self.saved)
