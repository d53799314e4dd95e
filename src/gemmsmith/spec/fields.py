"""A problem as flat, named fields: what options ask for and `kernel.json` stores."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict

from gemmsmith.errors import GemmsmithError, unknown_name
from gemmsmith.spec import formats
from gemmsmith.spec.contraction import EinsumRows, parse_contraction
from gemmsmith.spec.formats import Format
from gemmsmith.spec.operand import DENSE, SCALES_128, SPARSE, Operand, Result
from gemmsmith.spec.problem import CONJUGATING, LAYOUTS, USUAL_LAYOUT, Problem
from gemmsmith.spec.rows import BATCHINGS, Rows
from gemmsmith.spec.schemes import group_number, group_of, scale_type_of, scheme_of

SCALE_ORDERS = ("packed", "rows")


class ProblemFields(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    a_type: str
    b_type: str
    out_type: str
    layout: str
    sparse: bool = False
    block_scales: bool = False
    scale_order: str = "packed"
    group_size: int | None = None
    """Set if A is quantised weights, and so repacked. -1 is a whole row."""
    zero_points: bool = False
    scale_type: str | None = None
    batching: str = "strided"
    einsum: str | None = None

    def to_problem(
        self,
        *,
        shuffled: Container[str] = (),
        scaled_in: Format | None = None,
        find_format: Callable[[str], Format] = formats.find_format,
    ) -> Problem:
        """Feeds say which operands are `shuffled`, and the epilogue what it is `scaled_in`."""
        types = [find_format(name) for name in (self.a_type, self.b_type, self.out_type)]
        rows, k_contiguous = self._addressing()
        a, b = (
            Operand(
                name,
                types[side],
                k_contiguous[side],
                rows[side],
                packing=SPARSE if self.sparse and name == "a" else DENSE,
                shuffled=name in shuffled,
                scales=SCALES_128[side] if self.block_scales else None,
                conjugated=self.layout[side] in CONJUGATING,
            )
            for side, name in enumerate("ab")
        )
        if self.group_size is not None or self.zero_points or self.scale_type:
            a = self._as_weights(a)
        return Problem(*self._in_scale_order(a, b), Result(types[2], rows[2]), scaled_in)

    def _as_weights(self, a: Operand) -> Operand:
        scheme = scheme_of(a.format)
        if self.block_scales:
            raise GemmsmithError(
                "--block-scales is for fp8, and quantised weights have scales of their own. Keep "
                "either it or --group-size."
            )
        named = {each.name: each for each in (*formats.FORMATS.values(), formats.E8M0)}
        if self.scale_type not in (None, *named):
            raise unknown_name("scale_type", str(self.scale_type), map(str, scheme.scale_types))
        scale_type = named[self.scale_type] if self.scale_type else None
        weights = scheme.operand(self.group_size, self.zero_points, scale_type)
        return replace(weights, k_contiguous=a.k_contiguous, rows=a.rows, packing=a.packing)

    def _in_scale_order(self, a: Operand, b: Operand) -> tuple[Operand, Operand]:
        if self.scale_order not in SCALE_ORDERS:
            raise unknown_name("scale_order", self.scale_order, SCALE_ORDERS)
        if self.scale_order == "packed":
            return a, b
        a, b = a.with_rows_beside(), b.with_rows_beside()
        if not (a.rows_beside or b.rows_beside):
            raise GemmsmithError(
                "scale_order applies only to an MX type, --block-scales or --sparse. Leave it out."
            )
        return a, b

    def _addressing(self) -> tuple[tuple[Rows, ...], tuple[bool, ...]]:
        plain = "".join(CONJUGATING.get(letter, letter) for letter in self.layout)
        if plain not in LAYOUTS:
            raise unknown_name("layout", self.layout, LAYOUTS)
        if self.batching not in BATCHINGS:
            raise unknown_name("batching", self.batching, BATCHINGS)
        if self.einsum is None:
            return BATCHINGS[self.batching], (plain[0] == "T", plain[1] == "N")
        rows = parse_contraction(self.einsum).rows
        if self.batching != EinsumRows.batching:
            raise GemmsmithError("an einsum has its own batch indices. Leave out batching.")
        if self.layout != USUAL_LAYOUT:
            raise GemmsmithError(f"an einsum has no layout {self.layout}. Leave it out.")
        return rows, tuple(each.k_contiguous for each in rows)


SWITCHES = tuple(
    name for name, field in ProblemFields.model_fields.items() if field.annotation is bool
)
"""The fields that are on or off. A request and a list of shapes have them by the same names."""


def fields_of(problem: Problem) -> ProblemFields:
    option, order = problem.order
    return ProblemFields(
        a_type=problem.a.format.name,
        b_type=problem.b.format.name,
        out_type=problem.out.name,
        layout=problem.layout,
        sparse=problem.sparse,
        block_scales=(problem.a.scales, problem.b.scales) == SCALES_128,
        scale_order=SCALE_ORDERS[bool(problem.scale_matrices)],
        **weight_fields(problem.a),
        batching=problem.batching,
        einsum=order if option == "einsum" else None,
    )


def weight_fields(a: Operand) -> dict[str, Any]:
    """A scale type is named only where it is not the default."""
    if not a.repacked:
        return {}
    scale_type = scale_type_of(a)
    is_usual = scale_type in (None, scheme_of(a.format).scale_types[0])
    return {
        "group_size": group_number(group_of(a)),
        "zero_points": bool(a.zero_points),
        "scale_type": None if is_usual else str(scale_type),
    }
