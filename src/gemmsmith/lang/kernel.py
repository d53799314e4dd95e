"""A kernel being written: its arguments, its registers and LDS, and its lowering to assembly."""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

from gemmsmith.asm.printer import print_program
from gemmsmith.devices import DeviceLike, target_of
from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.ir.effects import forget_effects
from gemmsmith.ir.program import Program
from gemmsmith.ir.registers import TTMP, File, Reg, Virtual
from gemmsmith.isa.occupancy import register_room
from gemmsmith.isa.targets import Target
from gemmsmith.lang import atomics, cluster, fences, lanes
from gemmsmith.lang.arguments import (
    Arguments,
    end_of,
    lay_out,
    load_one,
    load_together,
    metadata_of,
)
from gemmsmith.lang.conditions import Condition, as_condition
from gemmsmith.lang.control import Control
from gemmsmith.lang.kinds import FLOAT_KINDS, WORD, Kind, kind_for
from gemmsmith.lang.memory import Lds
from gemmsmith.lang.names import require_name
from gemmsmith.lang.places import Place
from gemmsmith.lang.remarks import with_headings
from gemmsmith.lang.values import Number, Value, constant
from gemmsmith.passes.lowering.allocate import OutOfRegistersError, allocate
from gemmsmith.passes.lowering.copies import merge_copies
from gemmsmith.passes.lowering.finish import finish
from gemmsmith.passes.lowering.hoist_loads import hoist_loads
from gemmsmith.passes.lowering.outline import outline

MAX_THREADS = 1024
MAX_GROUPS_YZ = 1 << 16
"""Workgroups along y and z. Newer targets keep both numbers in one register."""


def register_limits(target: Target, waves: int, accumulators: int) -> dict[File, int]:
    """What each wave of a workgroup can have, if it uses that many accumulator registers."""
    vgprs, agprs = register_room(target, target.registers_per_wave(waves), accumulators)
    return {File.SGPR: target.sgprs, File.VGPR: vgprs, File.AGPR: agprs}


class Kernel(Control):
    """Write a kernel by calling this and operating on the values that it hands out."""

    def __init__(
        self,
        name: str,
        target: Target | DeviceLike,
        threads: int,
        arguments: Mapping[str, str],
        late: Mapping[str, str] | None = None,
        *,
        wave_size: int | None = None,
        hoist_loads: bool = True,
        preload: bool = False,
        label_prefix: str = "",
    ) -> None:
        """`late` arguments follow the others, and take no register until `fetch` loads them.

        Without `hoist_loads`, instructions keep the order in which they are written. With
        `preload`, a wave starts with the first `arguments` in registers, where the target can.
        """
        self.written_for = target.full_name if isinstance(target, Target) else target
        target = target if isinstance(target, Target) else target_of(target)
        super().__init__(target.with_wave_size(wave_size) if wave_size else target, label_prefix)
        require_name(name, "a kernel")
        if threads % self.target.wave_size or not 0 < threads <= MAX_THREADS:
            raise GemmsmithError(
                f"a workgroup of {threads} threads cannot run on {self.target.name}. "
                f"Use a multiple of {self.target.wave_size}, up to {MAX_THREADS}."
            )
        if twice := set(arguments) & set(late or ()):
            raise GemmsmithError(f"{min(twice)} is both an argument and a late one. Keep one.")
        self.name, self.threads, self.hoist_loads = name, threads, hoist_loads
        self.parameters = lay_out({**arguments, **(late or {})})
        self.lds_bytes = self._accumulators = 0
        self._most_taken = 0, 0
        """Of those two, by code that has given them back."""
        self._cluster: cluster.Cluster | None = None
        self.thread = Value(self, self._given(File.VGPR, 0, 1, "thread"), high=threads - 1)
        self._group_axes = 1
        early = self.parameters[: len(arguments)]
        room = 4 * self.target.preloaded_words * preload
        given = [each for each in early if each.offset + each.size <= room]
        self._preloaded_words = end_of(given) // 4
        self._group_ids = [
            self._given(File.SGPR, 2 + self._preloaded_words + index, 1, f"group_{axis}")
            for index, axis in enumerate("xyz")
        ]
        self._segment = Value(self, self._given(File.SGPR, 0, 2, "arguments"), Kind.U64).readonly()
        self.arguments = Arguments()
        for each in given:
            registers = self._given(File.SGPR, 2 + each.offset // 4, each.kind.size, each.name)
            self.arguments[each.name] = each.value(self, registers)
        self.arguments |= load_together(self._segment, early[len(given) :])
        self._program: Program | None = None

    def _given(self, file: File, number: int, size: int, name: str) -> Reg:
        return self.never_changes(Virtual(file, size, name, fixed=number).whole)

    def fetch(self, name: str) -> Value:
        """An argument, which is loaded here if it is a late one."""
        if name in self.arguments:
            return self.arguments[name]
        by_name = {each.name: each for each in self.parameters}
        if name not in by_name:
            raise unknown_name("argument", name, by_name)
        return load_one(self._segment, by_name[name])

    @property
    def lane(self) -> Value:
        return self.thread % self.target.wave_size

    @property
    def wave(self) -> Value:
        """The wave's number in its workgroup, as a uniform value."""
        if self.threads == self.target.wave_size:
            return self.constant(0)
        return self.thread.first_lane() // self.target.wave_size

    def group(self, axis: int = 0) -> Value:
        """The workgroup's place in the grid along x (0), y (1) or z (2)."""
        if axis not in (0, 1, 2):
            raise GemmsmithError(f"a grid has no axis {axis!r}. Use 0, 1 or 2.")
        self._group_axes = max(self._group_axes, axis + 1)
        if not self.dialect.group_ids_in_trap_registers:
            return Value(self, self._group_ids[axis], high=MAX_GROUPS_YZ - 1 if axis else WORD)
        if axis == 0:
            return Value(self, self.salu("s_mov_b32", TTMP.part(9)))
        y_and_z = Value(self, TTMP.part(7))
        return y_and_z % MAX_GROUPS_YZ if axis == 1 else y_and_z // MAX_GROUPS_YZ

    def find_cluster(self) -> cluster.Cluster:
        """The first call must be on every path to the others."""
        self._cluster = self._cluster or cluster.Cluster(self)
        return self._cluster

    def constant(self, number: float, kind: Kind | None = None) -> Value:
        """A number as a value: f32 for a float, else u32 or, if it is negative, i32."""
        return constant(self, number, kind)

    def select(self, condition: Condition | bool, yes: Number, no: Number) -> Value:
        """`yes` where `condition` holds, else `no`."""
        if isinstance(yes, Value):
            return yes.where(condition, no)
        if isinstance(no, Value):
            return no.where(~as_condition(self, condition), yes)
        kinds = kind_for(yes), kind_for(no)
        kind = next(each for each in (Kind.F32, Kind.I32, Kind.U32) if each in kinds)
        return self.constant(yes, kind).where(condition, no)

    def variable(
        self, initial: Number, kind: Kind | None = None, name: str = "", *, per_lane: bool = False
    ) -> Value:
        """A value that `set` can change.

        It is uniform if `initial` is a uniform integer, unless `per_lane`.
        """
        if isinstance(initial, Value):
            kind, per_lane = Kind(kind or initial.kind), per_lane or not initial.uniform
        else:
            kind = Kind(kind or kind_for(initial))
        file = File.VGPR if per_lane or kind in FLOAT_KINDS else File.SGPR
        size = initial.reg.size if isinstance(initial, Value) and kind is Kind.BITS else kind.size
        variable = Value(self, self.new(file, size), kind)
        self.variables[variable.reg.virtual] = self.lane_mask
        self.lifetimes.made(variable.reg)
        variable.set(initial)
        return variable.named(name) if name else variable

    def registers(
        self, count: int, name: str = "", file: File = File.VGPR, bank: int | None = None
    ) -> Value:
        """Consecutive registers, not yet written."""
        target = self.target
        most = {File.SGPR: target.sgprs, File.VGPR: target.vgprs, File.AGPR: target.agprs}[file]
        if count < 1 or count > 4 * most:
            raise GemmsmithError(f"{target.name} has {most} such registers. Ask for 1 to {most}.")
        self._accumulators += count if file is File.AGPR else 0
        value = Value(self, self.new(file, count, bank=bank), Kind.BITS)
        self.lifetimes.made_blank(value.reg)
        return value.named(name) if name else value

    def shared(self, size: int, region: str) -> Lds:
        """`size` bytes of LDS, which barriers know as `region`."""
        if (size := operator.index(size)) < 0:
            raise GemmsmithError(f"{region} cannot have {size} bytes. Give 0 or more.")
        start = self.lds_bytes + -self.lds_bytes % 16
        if start + size > self.target.lds_bytes:
            raise GemmsmithError(
                f"the kernel needs {start + size:,} bytes of LDS and {self.target.name} has "
                f"{self.target.lds_bytes:,}. Make {region} smaller."
            )
        self.lds_bytes = start + size
        return Lds(self, None, start, region)

    @contextmanager
    def _borrowing(self) -> Iterator[None]:
        """For code after which the wave ends: later code has its LDS and AGPRs again."""
        before = self.lds_bytes, self._accumulators
        yield
        lds_bytes, accumulators = self._most_taken
        self._most_taken = max(lds_bytes, self.lds_bytes), max(accumulators, self._accumulators)
        self.lds_bytes, self._accumulators = before

    @contextmanager
    def instead(self, condition: Condition, name: str = "otherwise") -> Iterator[None]:
        """If a uniform condition holds, run the block in place of the rest of the kernel."""
        self.require_all_lanes("instead")
        if not condition.uniform:
            raise GemmsmithError("`instead` ends the whole wave. Give it a uniform condition.")
        with self._borrowing(), self.when(condition, name):
            yield
            self.emit("s_endpgm")

    def each(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Loop over this, as over `range`, to write a loop with uniform u32 bounds."""
        first, end = (x if isinstance(x, Value) else self.constant(x) for x in (start, stop))
        if not all(x.uniform and x.kind is Kind.U32 for x in (first, end)) or step < 1:
            raise GemmsmithError(
                "`each` takes uniform u32 bounds and a positive step. Use k.loop for other loops."
            )
        end = end.now()
        index = self.variable(first, name="index")
        with self.when(index < end, "no_iterations"), self.loop("each") as loop:
            current = index.now()
            yield current.result(current.reg, max(end.high - 1, 0), min(first.align, step & -step))
            # Unlike a comparison after the step, this cannot wrap.
            more = end - current > step
            index.set(current + step)
            loop.repeat_if(more)

    def from_lane(self, value: Value, lane: Value | int) -> Value:
        """`value` as the given lane of the wave has it. It is uniform if `lane` is."""
        return lanes.from_lane(self, value, lane, self.lane)

    def reduce(self, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """In every lane, all the wave's values joined by `combine`, in an order of its own."""
        return lanes.reduce_lanes(self, value, combine)

    def atomic(self, operation: str | atomics.Combine, place: Place, value: Number) -> None:
        """Update memory in one step, by a named operation or a function of (old, value)."""
        atomics.update(self, operation, place, value, None)

    def atomic_fetch(self, operation: str | atomics.Combine, place: Place, value: Number) -> Value:
        """As `atomic`, and return what each lane found there."""
        value = atomics.checked_operand(self, place, value)
        found = self.new(File.VGPR, value.reg.size)
        atomics.update(self, operation, place, value, found)
        return Value(self, self.never_changes(found), value.kind)

    def compare_and_swap(self, place: Place, expected: Number, value: Number) -> Value:
        """Write `value` if memory has the bits of `expected`. Return what each lane found."""
        first = expected if isinstance(expected, Value) else value
        kind = atomics.checked_operand(self, place, first).kind
        old, new = (atomics.checked_operand(self, place, each, kind) for each in (expected, value))
        found = self.new(File.VGPR, kind.size)
        atomics.compare_and_swap(self, place, old, new, found)
        return Value(self, self.never_changes(found), kind)

    def fence(self, order: str = "both", scope: str = "device") -> None:
        """Release the wave's stores before it sets a flag, or acquire others' after reading one."""
        fences.fence(self, order, scope)

    def program(self, preamble: str = "") -> Program:
        """End the kernel, place its registers and derive its waits, no-ops and bank switches."""
        if self._program is None:
            self._program = self._lower()
        self._program.preamble = preamble or self._program.preamble
        return self._program

    def assembly(self, preamble: str = "") -> str:
        return print_program(self.program(preamble))

    def _lower(self) -> Program:
        if self.lifetimes.open:
            raise GemmsmithError(
                "a branch or loop of the kernel is still open. Assemble it after its blocks have "
                "ended, and do not `break` out of k.each, k.either or k.switch."
            )
        if not self.ended:
            self.emit("s_endpgm")
            self.ended = True
        self.settle(self.blocks)
        taken = self.lds_bytes, self._accumulators
        self.lds_bytes, self._accumulators = map(max, taken, self._most_taken)
        blocks = [block for block in self.blocks if block.instructions or block.label]
        program = Program(self.name, self.target, blocks, self._descriptor(), self._metadata())
        waves = self.threads // self.target.wave_size
        limits = register_limits(self.target, waves, self._accumulators)
        program = self._allocated(program, limits)
        finish(program)
        outline(program, self.past_rare_code)
        forget_effects(program)
        return with_headings(program)

    def _allocated(self, program: Program, limits: dict[File, int]) -> Program:
        carried = self.lifetimes.carried
        merge_copies(program, carried)
        if self.hoist_loads:
            blocks = hoist_loads(program, self.movable_loads, limits, carried)
            # The pass counts registers, and cannot know the holes that placing them leaves.
            with suppress(OutOfRegistersError):
                allocate(hoisted := replace(program, blocks=blocks), limits, carried)
                return hoisted
        allocate(program, limits, carried)
        return program

    def _descriptor(self) -> dict[str, int]:
        preloads = {"user_sgpr_kernarg_preload_length": self._preloaded_words}
        return {
            "group_segment_fixed_size": self.lds_bytes,
            "kernarg_size": end_of(self.parameters),
            "user_sgpr_kernarg_segment_ptr": 1,
            **(preloads if self._preloaded_words else {}),
            **{
                f"system_sgpr_workgroup_id_{axis}": int(index < self._group_axes)
                for index, axis in enumerate("xyz")
            },
            "system_vgpr_workitem_id": 0,
        }

    def _metadata(self) -> dict[str, object]:
        return {
            ".args": metadata_of(self.parameters),
            ".max_flat_workgroup_size": self.threads,
            ".reqd_workgroup_size": [self.threads, 1, 1],
            **(cluster.METADATA if self._cluster else {}),
        }
