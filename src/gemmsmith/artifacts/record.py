"""`kernel.json`: all that a caller must know to launch a GEMM kernel. See docs/kernel-folder.md.

Launching goes by this record alone, never by planning again, so a stored kernel keeps working
when the planner changes.
"""

import json
from collections.abc import Iterator
from functools import cached_property
from math import isfinite, prod
from pathlib import Path
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from gemmsmith.artifacts.documents import parse_document
from gemmsmith.artifacts.host import HostRecord
from gemmsmith.errors import GemmsmithError
from gemmsmith.files import read_text
from gemmsmith.gemm.work.counts import INTEGERS, Sharing, sharing_of
from gemmsmith.index.layout import Layout
from gemmsmith.spec.epilogue import Epilogue
from gemmsmith.spec.fields import ProblemFields
from gemmsmith.spec.formats import F32, F64, I32, find_format
from gemmsmith.spec.problem import SIZE_LIMIT, Problem, Size

VERSION = 1
LARGEST_RECORD = 1 << 20
_LARGEST_CHUNK = 1 << 22

_Small = Annotated[int, Field(ge=1, le=1 << 16)]
_Digits = Annotated[
    list[tuple[_Small, Literal["row", "k"] | None, Annotated[int, Field(ge=0, le=1 << 16)]]],
    Field(max_length=32),
]


class _Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, ser_json_inf_nan="strings", defer_build=True
    )


class _Extended(_Model):
    """Its `later_keys` are left out where unset, so a record from before them keeps its digest."""

    later_keys: ClassVar[tuple[str, ...]]

    @model_serializer(mode="wrap")
    def _without_unused(self, serialize: SerializerFunctionWrapHandler) -> dict[str, object]:
        keys: dict[str, object] = serialize(self)
        for name in self.later_keys:
            if getattr(self, name) is None:
                del keys[name]
        return keys


class ArgumentRecord(_Model):
    name: str
    type: Literal["pointer", "u32", "i32", "u64", "f32", "f64"]
    offset: Annotated[int, Field(ge=0)]


class PackedRecord(_Model):
    """A buffer in the kernel's own order: chunks along K, then tiles, then batches."""

    argument: str
    side: Literal["a", "b"]
    holds: Literal["values", "scales", "indices"]
    bits: Literal[2, 4, 6, 8, 16, 32, 64]
    block: tuple[_Small, _Small]
    chunk: tuple[_Small, _Small]
    vector: _Digits
    vectors: _Digits

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if prod(size for size, _, _ in self.vector + self.vectors) > _LARGEST_CHUNK:
            raise ValueError(f"a chunk holds at most {_LARGEST_CHUNK:,} items")
        return self

    @property
    def layouts(self) -> tuple[Layout, Layout]:
        return Layout.of(*self.vector), Layout.of(*self.vectors)


class Multiples(_Model):
    """What the formats require these arguments to be multiples of."""

    k: _Small = 1
    lda: _Small = 1
    ldb: _Small = 1


class Schedule(NamedTuple):
    """What one call needs."""

    arguments: dict[str, int]
    workgroups: list[int]
    """Of each launch."""
    workspace: dict[str, int]
    """Bytes of each buffer. They must be zero before the first call, and stay fit for the next."""
    grid: tuple[int, int, int] | None = None
    """Where the ABI has a shape of its own for it."""


class WorkRecord(_Extended):
    """How the work is shared between workgroups."""

    later_keys = ("resident_k",)

    kind: Literal["tiles", "split", "stream", "persistent"] = "tiles"
    splits: _Small = 1
    groups: Annotated[int, Field(ge=1)] | None = None
    """The persistent workgroups, Stream-K's too, or the most that splitting may lead to."""
    stream: Literal["two_tile", "one_tile", "all"] | None = None
    reduction: Literal["fused", "workspace", "atomic"] | None = None
    slot_bytes: Annotated[int, Field(ge=0, le=1 << 24)] = 0
    flags_per_tile: Annotated[int, Field(ge=0, le=64)] = 0
    resident_k: _Small | None = None
    """Calls with this K have a loop of their own. That changes nothing for the caller."""

    @property
    def sharing(self) -> Sharing:
        return sharing_of(self.kind, self.splits, self.groups, self.stream)._replace(
            finishes=self.kind == "split" and self.reduction != "fused",
            atomic=self.reduction == "atomic",
            slot_bytes=self.slot_bytes,
            flags_per_tile=self.flags_per_tile,
        )


class _Heading(_Model):
    """The keys that come before the problem's."""

    format: Literal["gemmsmith-kernel"] = "gemmsmith-kernel"
    version: Literal[1] = 1
    kernels: Annotated[list[str], Field(min_length=1, max_length=2)]
    """Launched in this order, with the same arguments."""
    arch: str


class KernelRecord(ProblemFields, _Heading, _Extended):
    later_keys = ("cluster_from",)

    tile: tuple[_Small, _Small, _Small]
    threads: _Small
    grid_width: Annotated[int, Field(ge=1)]
    cluster_from: Annotated[int, Field(ge=0, lt=1 << 63)] | None = None
    """Set if it may be launched in clusters: see `Counting.cluster_sides`."""
    arguments: list[ArgumentRecord]
    work: WorkRecord = WorkRecord()
    epilogue: Epilogue
    multiples: Multiples = Multiples()
    packed: list[PackedRecord] = []
    tensile: HostRecord | None = None
    """For a kernel with TensileLite's ABI, whose host decides the grid and the workspace."""
    notes: list[str] = []
    plan: dict[str, str] = {}
    """For people: how the kernel works."""

    @cached_property
    def problem(self) -> Problem:
        in_floats = (find_format(self.out_type), self.epilogue["alpha"].format) == (I32, F32)
        return self.to_problem(
            shuffled=[each.argument for each in self.packed],
            scaled_in=F32 if in_floats else None,
        )

    @property
    def name(self) -> str:
        return self.kernels[0]

    @property
    def laid_out(self) -> list[str]:
        """The arguments that the host puts in an order of the kernel's."""
        return ["a"] * self.problem.a.repacked + [each.argument for each in self.packed]

    def takes(self, argument: str) -> bool:
        return any(each.name == argument for each in self.arguments)

    def schedule(self, size: Size) -> Schedule:
        if self.tensile:
            words, grid, workspace = self.tensile.launch(size, self.tile, self.threads)
            return Schedule(words, [words["workgroups"]], workspace, grid)
        work, sharing = self.work, self.work.sharing
        counts = INTEGERS.counts(size, self.tile, self.batching == "grouped", sharing)
        if counts.streamed_iterations >= SIZE_LIMIT:
            raise GemmsmithError(
                f"Stream-K counts iterations below {SIZE_LIMIT:,}, and this call has "
                f"{counts.streamed_iterations:,}. Use a kernel without it, or a larger block K."
            )
        if (most := max(counts.tiles, counts.workgroups)) >= SIZE_LIMIT:
            raise GemmsmithError(
                f"{size} is {most:,} tiles or workgroups, and one launch takes fewer than "
                f"{SIZE_LIMIT:,}. Divide the problem, or use a larger tile."
            )
        if work.kind == "tiles":
            return Schedule({}, [counts.workgroups], {})
        arguments = {"groups": counts.workgroups} if sharing.streams else {"splits": counts.splits}
        if work.kind == "persistent":
            return Schedule(arguments, [counts.workgroups], {})
        workspace = {"partials": counts.partials_bytes}
        if work.flags_per_tile:
            workspace["flags"] = counts.flags_bytes
        launches = [counts.workgroups] + [counts.tiles] * sharing.finishes
        return Schedule(arguments, launches, workspace)

    def tiles(self, size: Size) -> int:
        m, n, _, batch = size
        return int(INTEGERS.tiles(m, n, batch, self.tile, self.batching == "grouped"))

    def grid(self, workgroups: int) -> tuple[int, int, int]:
        return *INTEGERS.grid(workgroups, self.grid_width), 1

    def as_dict(self) -> dict[str, object]:
        """JSON has no infinity, so a default of one is the text `Infinity`."""
        keys: dict[str, object] = json.loads(self.model_dump_json())
        return keys

    def to_json(self) -> str:
        return _spelled(self.as_dict(), "") + "\n"


def _spelled(value: object, indent: str) -> str:
    """JSON that keeps short things, and each item of a list, on one line."""
    flat, inner = json.dumps(value), indent + "  "
    if len(flat) < 80 or not isinstance(value, dict | list):
        return flat
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + json.dumps(item) for item in value) + f"\n{indent}]"
    lines = (f"{inner}{json.dumps(key)}: {_spelled(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def read_record(folder: Path) -> KernelRecord:
    path = folder / "kernel.json"
    if not path.is_file():
        raise GemmsmithError(
            f"{folder} is not a kernel folder: it has no kernel.json. "
            "Give a folder that `gemmsmith gemm` wrote."
        )
    return parse_record(read_text(path, LARGEST_RECORD), str(path))


def parse_record(text: str, name: str) -> KernelRecord:
    way_out = "Write the kernel again with `gemmsmith gemm`."
    record = parse_document(KernelRecord, text, name, VERSION, way_out)
    try:
        reason = next(_contradictions(record), None)
    except GemmsmithError as error:  # Its types and layout make no problem.
        raise GemmsmithError(f"{name} is damaged: {error} {way_out}") from error
    if reason:
        raise GemmsmithError(f"{name} is damaged: {reason}. {way_out}")
    return record


def _contradictions(record: KernelRecord) -> Iterator[str]:
    """Between keys that are each valid by themselves."""
    problem, epilogue, multiples = record.problem, record.epilogue, record.multiples
    unit = problem.k_multiple
    if multiples.k % unit:
        yield f"its inputs come in blocks of {unit} along K, and multiples.k is {multiples.k}"
    for name, multiple, form in zip(
        "ab", (multiples.lda, multiples.ldb), problem.formats, strict=True
    ):
        if multiple % form.pack_elements:
            yield f"multiples.ld{name} is {multiple}, which is no whole number of bytes of {form}"
    is_whole = not record.work.sharing.streams and len(record.kernels) == 1 and not record.tensile
    if record.cluster_from is not None and not (is_whole and record.batching != "grouped"):
        yield "it has cluster_from, and its work cannot be done in clusters"
    names = ["a", "b", *(tensor.name for tensor in epilogue.tensors)]
    if len(set(names)) < len(names):
        yield "two of its tensors have one name"
    inputs = {tensor.name: tensor.shape for tensor in epilogue.inputs}
    if inputs.get("c") != "mn" or epilogue["d"].shape != "mn":
        yield "its epilogue must read a matrix c and write a matrix d"
    if ("activation" in inputs) != bool(epilogue.activations):
        yield "it takes an activation, and has none to choose from"
    types = {argument.name: argument.type for argument in record.arguments}
    for tensor in epilogue.inputs:
        name, form = tensor.name, tensor.format
        if form.is_integer and not isfinite(tensor.default or 0):
            yield f"the default of {name} does not fit {form}"
        if tensor.shape == "value" and form == F64 and types.get(name, "f64") != "f64":
            yield f"{name} is f64, and its argument is {types[name]}"
