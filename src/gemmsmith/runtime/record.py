"""`kernel.json`: all that a caller must know to launch a GEMM kernel. See docs/kernel-folder.md.

Launching goes by this record alone, never by planning again, so a stored kernel keeps working
when the planner changes.
"""

import json
from functools import cached_property
from math import prod
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gemmsmith.errors import GemmsmithError
from gemmsmith.index.layout import Layout
from gemmsmith.spec.formats import find_format
from gemmsmith.spec.problem import SIZE_LIMIT, Problem, Size

VERSION = 1
_LARGEST_CHUNK = 1 << 22

_Small = Annotated[int, Field(ge=1, le=1 << 16)]
_Digits = Annotated[
    list[tuple[_Small, Literal["row", "k"] | None, Annotated[int, Field(ge=0, le=1 << 16)]]],
    Field(max_length=32),
]


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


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


class KernelRecord(_Model):
    format: Literal["gemmsmith-kernel"] = "gemmsmith-kernel"
    version: Literal[1] = 1
    name: str
    arch: str
    a_type: str
    b_type: str
    out_type: str
    layout: str
    sparse: bool = False
    block_scales: bool = False
    tile: tuple[_Small, _Small, _Small]
    threads: _Small
    grid_width: Annotated[int, Field(ge=1)]
    arguments: list[ArgumentRecord]
    multiples: Multiples = Multiples()
    packed: list[PackedRecord] = []
    notes: list[str] = []
    plan: dict[str, str] = {}
    """For people: how the kernel works."""

    @cached_property
    def problem(self) -> Problem:
        formats = map(find_format, (self.a_type, self.b_type, self.out_type))
        a, b, out = formats
        return Problem(a, b, out, self.layout, self.sparse, self.block_scales)

    def grid(self, size: Size) -> tuple[int, int, int]:
        """Workgroups along x, y and z. One that finds no tile ends at once."""
        tiles = -(-size.m // self.tile[0]) * -(-size.n // self.tile[1]) * size.batch
        if tiles >= SIZE_LIMIT:
            raise GemmsmithError(
                f"{size} is {tiles:,} tiles, and one launch takes fewer than {SIZE_LIMIT:,}. "
                "Divide the problem, or use a larger tile."
            )
        return max(1, min(tiles, self.grid_width)), max(1, -(-tiles // self.grid_width)), 1

    def to_json(self) -> str:
        """One line for each key, and for each item of a list of objects."""

        def spelled(value: object) -> str:
            if isinstance(value, list) and value and isinstance(value[0], dict | str):
                return "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"
            return json.dumps(value)

        fields = self.model_dump(mode="json").items()
        return "{\n" + ",\n".join(f'  "{key}": {spelled(value)}' for key, value in fields) + "\n}\n"


def parse_record(text: str, name: str) -> KernelRecord:
    way_out = "Write the kernel again with `gemmsmith gemm`."
    try:
        record = KernelRecord.model_validate_json(text)
    except ValidationError as error:
        problems = error.errors()
        version = next((each["input"] for each in problems if each["loc"] == ("version",)), None)
        if isinstance(version, int) and version > VERSION:
            raise GemmsmithError(
                f"{name} has format version {version}, and this gemmsmith reads up to {VERSION}. "
                "Upgrade gemmsmith."
            ) from error
        place = ".".join(map(str, problems[0]["loc"]))
        raise GemmsmithError(
            f"{name} is damaged: {place + ': ' if place else ''}{problems[0]['msg']}. {way_out}"
        ) from error
    try:
        _ = record.problem
    except GemmsmithError as error:
        raise GemmsmithError(f"{name} is damaged: {error} {way_out}") from error
    return record
