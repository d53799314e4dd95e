"""`moe.json`: what a layer computes, its plan, and its kernels' arguments. See docs/moe.md."""

import json
from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from gemmsmith.artifacts.documents import parse_document
from gemmsmith.artifacts.seal import digest
from gemmsmith.devices import Device, find_device
from gemmsmith.errors import GemmsmithError
from gemmsmith.experts import Plan
from gemmsmith.lang.arguments import Parameter
from gemmsmith.routing.sequence import grids, require_routable, temporaries
from gemmsmith.spec.formats import E8M0, U8, Format, find_format
from gemmsmith.spec.moe import Moe
from gemmsmith.spec.operand import WHOLE_ROW, Operand, PerBlock

VERSION = 1
_WAY_OUT = "Write the layer again with `gemmsmith moe`."
_TABLES = tuple(each.name for each in fields(Operand) if each.default is None)
_SWITCHES = tuple(each.name for each in fields(Operand) if each.default is False)
_PLAIN = tuple(each.name for each in fields(Moe) if each.type not in (Operand, Format))
_Extent = Annotated[int, Field(ge=1, le=WHOLE_ROW)]
_Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,99}$")]
_CHOICES: dict[str, Any] = {
    each.name: each.type for each in fields(Plan) if each.type not in (Moe, Device)
}


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _format(name: str) -> Format:
    return {E8M0.name: E8M0, U8.name: U8}.get(name) or find_format(name)


class OperandRecord(_Model):
    type: str
    tables: dict[str, tuple[str, _Extent, _Extent]] = {}
    """The type, the rows and the length of a block, for its scales, zero points and the like."""
    switches: tuple[str, ...] = ()

    @classmethod
    def of(cls, operand: Operand) -> Self:
        tables = {name: table for name in _TABLES if (table := getattr(operand, name))}
        return cls(
            type=operand.format.name,
            tables={name: (each.format.name, *each.shape) for name, each in tables.items()},
            switches=tuple(name for name in _SWITCHES if getattr(operand, name)),
        )

    def operand(self, name: str) -> Operand:
        if unknown := {*self.tables} - {*_TABLES} | {*self.switches} - {*_SWITCHES}:
            raise GemmsmithError(f"an operand has no {min(unknown)!r:.40}.")
        given: dict[str, Any] = dict.fromkeys(self.switches, True)
        given |= {key: PerBlock(_format(x[0]), *x[1:]) for key, x in self.tables.items()}
        return Operand(name, _format(self.type), **given)


class ProblemRecord(_Model):
    """A `Moe`."""

    weights: OperandRecord
    activations: OperandRecord
    out_type: str
    hidden: int
    intermediate: int
    experts: int
    top_k: int
    activation: str
    biases: bool
    powers_of_two: bool = False

    @classmethod
    def of(cls, moe: Moe) -> Self:
        return cls(
            weights=OperandRecord.of(moe.weights),
            activations=OperandRecord.of(moe.activations),
            out_type=moe.out.name,
            **{name: getattr(moe, name) for name in _PLAIN},
        )

    @property
    def moe(self) -> Moe:
        operands = self.weights.operand("a"), self.activations.operand("b")
        return Moe(*operands, _format(self.out_type), *(getattr(self, name) for name in _PLAIN))

    @model_validator(mode="after")
    def _is_a_layer(self) -> Self:
        require_routable(self.moe)
        return self


class CodeRecord(_Model):
    threads: Annotated[int, Field(ge=1, le=1024)]
    arguments: tuple[Parameter, ...]
    digests: tuple[str, str]
    """Of its assembly and its code object, as they were generated."""


class LayerRecord(_Model):
    format: Literal["gemmsmith-moe"] = "gemmsmith-moe"
    version: Literal[1] = 1
    arch: str
    device: str | Device
    """One that comes with gemmsmith by its name, and a user's own whole."""
    layer: ProblemRecord
    tokens: _Extent
    plan: dict[str, Any]
    kernels: dict[_Name, CodeRecord]
    """In the order in which they run."""
    digest: str = ""
    """Of all the rest."""

    def to_plan(self) -> Plan:
        choices = {
            name: TypeAdapter(_CHOICES[name]).validate_python(value)
            for name, value in self.plan.items()
        }
        return Plan(moe=self.layer.moe, device=find_device(self.device), **choices)

    def sealed(self) -> str:
        """The file's text."""
        keys = self.model_dump(mode="json")
        return json.dumps(keys | {"digest": _digest_of(keys)}, indent=1) + "\n"


def choices_of(plan: Plan) -> dict[str, Any]:
    return {
        name: TypeAdapter(kind).dump_python(getattr(plan, name), mode="json")
        for name, kind in _CHOICES.items()
    }


def _digest_of(keys: dict[str, Any]) -> str:
    return digest(json.dumps(keys | {"digest": list(keys["kernels"])}, sort_keys=True))


def parse_record(text: str, name: str) -> LayerRecord:
    """An edited one is refused: sizes are in the code, so it would describe other kernels."""
    record = parse_document(LayerRecord, text, name, VERSION, _WAY_OUT)
    if record.digest != _digest_of(json.loads(text)):
        raise GemmsmithError(f"{name} was edited, and no longer describes its kernels. {_WAY_OUT}")
    try:
        plan = record.to_plan()
        temporaries(plan, record.tokens)
        fits = set(grids(plan, record.tokens, record.kernels)) <= set(record.kernels)
    except (GemmsmithError, ArithmeticError, KeyError, TypeError, ValueError):
        fits = False
    if not fits or plan.device.arch != record.arch:
        raise GemmsmithError(f"{name} is damaged: its plan does not fit its kernels. {_WAY_OUT}")
    return record
