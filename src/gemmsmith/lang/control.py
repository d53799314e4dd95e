"""Branches, loops, lane masks and barriers, as `with` blocks."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.ir.program import Block, Label
from gemmsmith.ir.registers import File, Reg
from gemmsmith.isa.targets import Target
from gemmsmith.lang.conditions import Condition, as_condition
from gemmsmith.lang.emitter import Emitter
from gemmsmith.lang.lifetimes import Region
from gemmsmith.lang.memory import Lds
from gemmsmith.lang.names import require_name
from gemmsmith.lang.values import Value


class Control(Emitter):
    def __init__(self, target: Target, label_prefix: str = "") -> None:
        super().__init__(target)
        self._label_prefix = label_prefix
        self._labels: Counter[str] = Counter()
        self.past_rare_code: set[str] = set()

    def label(self, name: str) -> Label:
        name = self._label_prefix + name
        require_name(name, "a label")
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
    def skippable(self) -> Iterator[None]:
        """Code that the wave, or some lanes, may not run: its values end with it."""
        with self.lifetimes.region(), self.scope():
            yield

    @contextmanager
    def when(
        self, condition: Condition | bool, name: str = "skip", *, rare: bool = False
    ) -> Iterator[None]:
        """Run the block if a uniform condition holds, or in the lanes where a per-lane one does.

        A `rare` block under a uniform condition is placed at the kernel's end.
        """
        condition, past = as_condition(self, condition), self.label(name)
        if condition.uniform:
            self._skip_unless(condition, past, rare=rare)
            with self.skippable():
                yield
            self.start_block(past)
            return
        with self.lane_masks() as masks, masks.only(condition):
            # With no lane on, scalar loads and loops would still run, on values that nobody set.
            self.emit("s_cbranch_execz", past)
            self.start_block()
            yield
            self.start_block(past)

    def _skip_unless(self, condition: Condition, past: Label, *, rare: bool) -> None:
        self.jump(past, ~condition)
        if rare:
            self.past_rare_code.add(past.name)

    def either(
        self, condition: Condition | bool, name: str = "otherwise", *, rare: bool = False
    ) -> Iterator[bool]:
        """Loop over this to write both ways of a branch: True first, which may be `rare`."""
        condition = as_condition(self, condition)
        if not condition.uniform:
            for holds in (True, False):
                with self.when(condition if holds else ~condition, name):
                    yield holds
            return
        other, past = self.label(name), self.label(f"{name}_done")
        self._skip_unless(condition, other, rare=rare)
        with self.skippable():
            yield True
        self.jump(past)
        self.start_block(other)
        with self.skippable():
            yield False
        self.start_block(past)

    def switch(self, selector: Value, cases: int, name: str = "case") -> Iterator[int]:
        """Loop over this to write the code for each value of `selector` below `cases`."""
        if cases < 1:
            raise GemmsmithError(f"a switch cannot have {cases} cases. Give 1 or more.")
        past = self.label(f"{name}s_done")

        def among(first: int, end: int) -> Iterator[int]:
            if end - first == 1:
                with self.skippable():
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

        with self.skippable():
            yield from among(0, cases)
        self.start_block(past)

    @contextmanager
    def loop(self, name: str = "loop") -> Iterator["Loop"]:
        """A block that runs again when it says so. Make its variables before it."""
        top, past = self.label(name), self.label(f"{name}_done")
        self.start_block(top)
        with self.lifetimes.region(top.name) as region, self.scope():
            yield Loop(self, top, past, region)
        self.start_block(past)

    def exit_if(self, condition: Condition | bool, *, rare: bool = False) -> None:
        """End the wave if a uniform condition holds."""
        self.require_all_lanes("exit_if")
        past = self.label("in_range")
        self._skip_unless(as_condition(self, condition), past, rare=rare)
        self.emit("s_endpgm")
        self.start_block(past)

    @contextmanager
    def lane_masks(self) -> Iterator["LaneMasks"]:
        """For several masked steps in a row, which then save the active lanes only once."""
        saved = self.new(File.SGPR, self.mask_size)
        self.emit(self.for_masks("s_mov"), saved, self.exec)
        yield LaneMasks(self, saved, self.lane_mask, tuple(self.lifetimes.open))

    def barrier(self, *regions: Lds | str, comment: str = "", only: int | None = None) -> None:
        """Wait for the workgroup, once this wave is done with these LDS regions, or with all.

        `only` is for a pipeline, and picks a split barrier's signal (0) or its wait (1).
        """
        self.require_all_lanes("a barrier")
        names = frozenset(each.region if isinstance(each, Lds) else each for each in regions)
        if unknown := names - self.lds_regions:
            raise unknown_name("LDS region", min(unknown), sorted(self.lds_regions))
        for mnemonic, operands in self.dialect.barrier[only or 0 :][: None if only is None else 1]:
            self.emit(mnemonic, *operands, regions=names or None, comment=comment)
            comment = ""


@dataclass(frozen=True)
class Loop:
    k: Control
    top: Label
    past: Label
    region: Region

    def exit_if(self, condition: Condition | bool) -> None:
        self._jump(self.past, as_condition(self.k, condition))
        self.k.lifetimes.may_leave(self.region)

    def repeat_if(self, condition: Condition | bool) -> None:
        self._jump(self.top, as_condition(self.k, condition))

    def repeat(self) -> None:
        self._jump(self.top, None)

    def _jump(self, label: Label, when: Condition | None) -> None:
        if self.region not in self.k.lifetimes.open:
            raise GemmsmithError("this loop has ended. Leave or repeat it inside its `with` block.")
        masks = self.k.lane_mask
        if isinstance(masks, LaneMasks) and self.region in masks.inside:
            raise GemmsmithError(
                "a loop cannot be left or repeated by only some lanes. "
                "Do it outside the per-lane k.when, on that condition's .any() or .all()."
            )
        self.k.jump(label, when)


@dataclass(frozen=True)
class LaneMasks:
    k: Control
    saved: Reg
    outer: object | None
    inside: tuple[Region, ...]

    @contextmanager
    def only(self, condition: Condition) -> Iterator["LaneMasks"]:
        self.narrow(condition)
        with self.k.skippable():
            yield self
        self.restore()

    def narrow(self, condition: Condition, also: Condition | None = None) -> None:
        """Of the saved lanes, leave active those where both hold.

        They must have been compared while those lanes were active.
        """
        k, both = self.k, self.k.for_masks("s_and")
        k.emit(both, k.exec, condition.mask(), self.saved if also is None else also.mask())
        if also is not None and self.outer is not None:
            k.emit(both, k.exec, k.exec, self.saved)
        k.lane_mask = self

    def restore(self) -> None:
        self.k.emit(self.k.for_masks("s_mov"), self.k.exec, self.saved)
        self.k.lane_mask = self.outer
