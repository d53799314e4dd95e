"""A kernel being written: its arguments, its registers and LDS, and its lowering to assembly."""

from collections.abc import Mapping
from dataclasses import dataclass

from gemmsmith.asm.printer import print_program
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.program import Program
from gemmsmith.ir.registers import TTMP, File, Reg, Symbol, Virtual
from gemmsmith.isa.targets import Feature, Target, find_target
from gemmsmith.lang.control import Control
from gemmsmith.lang.memory import Lds, Scalar
from gemmsmith.lang.values import WORD, Kind, Number, Value
from gemmsmith.passes.allocate import allocate
from gemmsmith.passes.finish import finish

POINTER = "pointer"
MAX_THREADS = 1024
_WORDS_PER_LOAD = 8


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    """`pointer`, or a value's kind."""
    offset: int

    @property
    def kind(self) -> Kind:
        return Kind.U64 if self.type == POINTER else Kind(self.type)

    @property
    def size(self) -> int:
        return 4 * self.kind.size


def lay_out(types: Mapping[str, str]) -> list[Parameter]:
    """Arguments in order, each at the next place that is a multiple of its size."""
    parameters: list[Parameter] = []
    end = 0
    for name, type_name in types.items():
        size = Parameter(name, type_name, 0).size
        parameters.append(Parameter(name, type_name, end + -end % size))
        end = parameters[-1].offset + size
    return parameters


def register_limits(target: Target, waves: int, accumulators: int) -> dict[File, int]:
    """What each wave of a workgroup can have, if it uses that many accumulator registers."""
    budget = target.registers_per_wave(waves)
    if Feature.ACCUMULATORS_ONLY in target.features:
        budget //= 2
    vector = budget
    if Feature.UNIFIED_REGISTERS in target.features:
        vector = (budget - accumulators) // 4 * 4
    return {
        File.SGPR: target.sgprs,
        File.VGPR: min(vector, target.vgprs),
        File.AGPR: min(budget, target.agprs),
    }


class Kernel(Control):
    """Write a kernel by calling this and operating on the values that it hands out."""

    def __init__(
        self, name: str, target: Target | str, threads: int, arguments: Mapping[str, str]
    ) -> None:
        super().__init__(find_target(target) if isinstance(target, str) else target)
        if not all(text.isascii() and text.isidentifier() for text in (name, *arguments)):
            raise GemmsmithError("names of kernels and arguments take letters, digits and _ only.")
        if threads % self.target.wave_size or not 0 < threads <= MAX_THREADS:
            raise GemmsmithError(
                f"a workgroup of {threads} threads cannot run on {self.target.name}. "
                f"Use a multiple of {self.target.wave_size}, up to {MAX_THREADS}."
            )
        self.name, self.threads = name, threads
        self.parameters = lay_out(arguments)
        self.lds_bytes = self._accumulators = 0
        self.thread = Value(self, self._given(File.VGPR, 0, 1, "thread"), high=threads - 1)
        self._group_axes = 1
        self._group_ids = [
            self._given(File.SGPR, 2 + index, 1, f"group_{axis}")
            for index, axis in enumerate("xyz")
        ]
        self.arguments = self._load_arguments()

    def _given(self, file: File, number: int, size: int, name: str) -> Reg:
        return self.never_changes(Virtual(file, size, name, fixed=number).whole)

    def _load_arguments(self) -> dict[str, Value]:
        segment = Value(self, self._given(File.SGPR, 0, 2, "arguments"), Kind.U64)
        words = self._argument_bytes // 4
        loaded = [
            Scalar(segment, 4 * first).load(4 * min(_WORDS_PER_LOAD, words - first)).reg
            for first in range(0, words, _WORDS_PER_LOAD)
        ]
        values = {}
        for parameter in self.parameters:
            load, word = divmod(parameter.offset // 4, _WORDS_PER_LOAD)
            reg = loaded[load].part(word, parameter.kind.size)
            named = self.never_changes(reg._replace(symbol=Symbol(parameter.name, word)))
            values[parameter.name] = Value(self, named, parameter.kind)
        return values

    @property
    def _argument_bytes(self) -> int:
        return max((each.offset + each.size for each in self.parameters), default=0)

    @property
    def lane(self) -> Value:
        lane: Value = self.thread % self.target.wave_size
        return lane

    @property
    def wave(self) -> Value | int:
        """The wave's number in its workgroup, as a uniform value."""
        if self.threads == self.target.wave_size:
            return 0
        wave: Value = self.thread.first_lane() // self.target.wave_size
        return wave

    def group(self, axis: int = 0) -> Value:
        """The workgroup's place in the grid along x (0), y (1) or z (2)."""
        self._group_axes = max(self._group_axes, axis + 1)
        if not self.dialect.group_ids_in_trap_registers:
            return Value(self, self._group_ids[axis], high=0xFFFF if axis else WORD)
        if axis == 0:
            return Value(self, self.salu("s_mov_b32", TTMP.part(9)))
        y_and_z = Value(self, TTMP.part(7))
        place: Value = y_and_z & 0xFFFF if axis == 1 else y_and_z >> 16
        return place

    def variable(
        self, initial: Number, kind: Kind | None = None, name: str = "", *, per_lane: bool = False
    ) -> Value:
        """A value that `set` can change. It is uniform if `initial` is, unless `per_lane`."""
        if isinstance(initial, Value):
            kind, per_lane = kind or initial.kind, per_lane or not initial.uniform
        kind = kind or (Kind.F32 if isinstance(initial, float) else Kind.U32)
        file = File.VGPR if per_lane or kind in (Kind.F32, Kind.F64) else File.SGPR
        size = initial.reg.size if isinstance(initial, Value) else kind.size
        variable = Value(self, self.new(file, size), kind)
        variable.set(initial)
        return variable.named(name) if name else variable

    def registers(
        self, count: int, name: str = "", file: File = File.VGPR, bank: int | None = None
    ) -> Value:
        """Consecutive registers, not yet written."""
        self._accumulators += count if file is File.AGPR else 0
        value = Value(self, self.new(file, count, bank=bank), Kind.BITS)
        return value.named(name) if name else value

    def shared(self, size: int, region: str) -> Lds:
        """`size` bytes of LDS, which barriers know as `region`."""
        start = self.lds_bytes + -self.lds_bytes % 16
        self.lds_bytes = start + size
        if self.lds_bytes > self.target.lds_bytes:
            raise GemmsmithError(
                f"the kernel needs {self.lds_bytes:,} bytes of LDS and {self.target.name} has "
                f"{self.target.lds_bytes:,}. Make {region} smaller."
            )
        return Lds(self, None, start, region)

    def from_lane(self, value: Value, lane: Value) -> Value:
        """`value` as the given lane of the wave has it."""
        if self.target.wave_sizes == (64, 32):
            raise GemmsmithError(
                f"in wave64, {self.target.name} exchanges values only within halves of a wave. "
                "Use wave32."
            )
        result = self.never_changes(self.new(File.VGPR))
        sources = (lane * 4).per_lane().reg, value.per_lane().reg
        self.emit("ds_bpermute_b32", result, *sources, regions=frozenset())
        return Value(self, result, value.kind)

    def program(self, preamble: str = "") -> Program:
        """End the kernel, place its registers and derive its waits, no-ops and bank switches."""
        self.emit("s_endpgm")
        self.drop_unused()
        blocks = [block for block in self.blocks if block.instructions or block.label]
        program = Program(
            self.name, self.target, blocks, self._descriptor(), self._metadata(), preamble=preamble
        )
        waves = self.threads // self.target.wave_size
        allocate(program, register_limits(self.target, waves, self._accumulators))
        finish(program)
        return program

    def assembly(self, preamble: str = "") -> str:
        return print_program(self.program(preamble))

    def _descriptor(self) -> dict[str, int]:
        return {
            "group_segment_fixed_size": self.lds_bytes,
            "kernarg_size": self._argument_bytes,
            "user_sgpr_kernarg_segment_ptr": 1,
            **{
                f"system_sgpr_workgroup_id_{axis}": int(index < self._group_axes)
                for index, axis in enumerate("xyz")
            },
            "system_vgpr_workitem_id": 0,
        }

    def _metadata(self) -> dict[str, object]:
        pointer = {".value_kind": "global_buffer", ".address_space": "global"}
        return {
            ".args": [
                {".name": each.name, ".offset": each.offset, ".size": each.size}
                | (pointer if each.type == POINTER else {".value_kind": "by_value"})
                for each in self.parameters
            ],
            ".max_flat_workgroup_size": self.threads,
            ".reqd_workgroup_size": [self.threads, 1, 1],
        }
