"""Wait states around matrix and dot instructions on CDNA.

Most depend on the matrix instruction's passes (four clocks each) and on its unit: `xdl` for inputs
of 16 bits and less, `single` for f32 and `double` for f64.

The source is `GCNHazardRecognizer` and the CDNA 4 manual. The manuals exempt an accumulator that
any opcode of equal passes takes as C, but LLVM found that only the same opcode is exempt from
gfx942 on. `f8f6f4` counts as one opcode for each size of its inputs.

Two kinds of instruction wait for the matrix unit, and so cover more than one wait state. After
another `xdl` instruction on gfx950, at most 4 remain. After two packed f32 instructions on gfx942
and gfx950 none do, which AITER's `fp8gemm_blockscale` kernels rely on.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache

from gemmsmith.emu.hazards.cdna import valu_writes, valu_writes_exec
from gemmsmith.emu.hazards.traits import ACCUMULATOR_FILE, VECTORS, Traits
from gemmsmith.emu.hazards.windows import WAIT_STATES, Rule

_SHAPE = re.compile(r"_(\d+)x\d+x\d+_?(\d+b_)?(.*)")
_PACKED_F32 = ("v_pk_fma_f32", "v_pk_mul_f32", "v_pk_add_f32")
_FIRST_NARROW_FORMAT = 2  # of f8f6f4: fp8 and bf8 come before fp6, bf6 and fp4


@cache
def _shape(name: str) -> tuple[int, bool, str]:
    """The rows of the result, whether it has several blocks, and the unit."""
    ((rows, blocks, inputs),) = _SHAPE.findall(name)
    return int(rows), bool(blocks), {"f32": "single", "f64": "double"}.get(inputs, "xdl")


def _is_chain(earlier: Traits, later: Traits) -> bool:
    """Sums are forwarded only within one opcode, and `f8f6f4` is one for each size of inputs."""
    a, b = earlier.inst.operands, later.inst.operands
    is_alike = a["src0"].width == b["src0"].width and a["src1"].width == b["src1"].width
    return earlier.name == later.name and is_alike


@dataclass(frozen=True)
class MatrixUnit:
    """One target's numbers. `result` and `overlap` are added to the passes."""

    result: Mapping[str, int]  # until the result may be read or overwritten, by unit
    overlap: Mapping[str, int]  # until another may take part of it as C, by unit
    is_unified: bool = False  # f32 runs on the same unit as the narrow types, at their speed
    double_passes: int = 8  # of the 16x16 f64 instruction
    waits_for_unit: bool = False  # a later matrix instruction is known to wait for the passes

    def unit(self, t: Traits) -> str:
        """`xdl`, `single` or `double`."""
        unit = _shape(t.name)[2]
        return "xdl" if unit == "single" and self.is_unified else unit

    def passes(self, t: Traits) -> int:
        """How long the instruction occupies its unit."""
        rows, has_blocks, unit = _shape(t.name)
        if unit == "double":
            return 4 if rows == 4 else self.double_passes
        is_slow = self.is_unified or has_blocks or unit == "single" or rows == 4
        if t.name.endswith("f8f6f4"):
            is_slow = min(t.inst.modifier("cbsz"), t.inst.modifier("blgp")) < _FIRST_NARROW_FORMAT
        return rows // 2 if is_slow else rows // 4

    def latency(self, t: Traits) -> int:
        """The longest that anything must wait for the result."""
        passes, unit = self.passes(t), self.unit(t)
        if unit == "double":
            return 9 if passes == 4 else 19
        return passes + (min(self.result[unit], 3) if passes == 2 else self.result[unit])

    def until_result(self, earlier: Traits, later: Traits) -> int:
        """Before the result is read as anything but C, or overwritten."""
        passes, unit = self.passes(earlier), self.unit(earlier)
        if unit != "double":
            return self.latency(earlier)
        if not later.reads & earlier.writes:
            return 6 if passes == 4 else 11
        if later.is_memory:
            return 9 if passes == 4 else 18
        return 6 if passes == 4 else passes + 3

    def until_sums(self, earlier: Traits, later: Traits) -> int:
        """Before another matrix instruction takes some of the result as C."""
        passes, unit, reader = self.passes(earlier), self.unit(earlier), self.unit(later)
        if earlier.writes == later.matrix_sums and (self.is_unified or _is_chain(earlier, later)):
            if unit == reader == "double":
                return 4 if passes == self.passes(later) == 4 else 0
            return 2 if passes == 2 and not self.is_unified else 0
        if unit != "xdl" and reader == "xdl":
            return 2 if passes == 2 and earlier.writes == later.matrix_sums else 0
        if unit == "double":
            return 4 if passes == 4 else passes + 1
        if self.is_unified:
            return passes + (reader == "double")
        return (
            3 if (unit, passes) == ("xdl", 2) and reader != "xdl" else passes + self.overlap[unit]
        )

    def advance(self, opener: Traits, now: Traits, time: int) -> int:
        """Wait states pass, and at least the opener's passes before its unit takes another."""
        if self.waits_for_unit and now.is_matrix and self.unit(now) == self.unit(opener) == "xdl":
            return max(time + 1, self.passes(opener))
        # Packed f32 arithmetic cannot start beside a matrix instruction. AMD's fp8 kernels read a
        # result after just two of them.
        if now.name in _PACKED_F32 and not self.is_unified and self.unit(opener) == "xdl":
            return max(time + 1, self.latency(opener) - 1)
        return time + now.wait_states


GFX90A = MatrixUnit({"xdl": 3}, {"xdl": 0}, is_unified=True)
GFX942 = MatrixUnit({"xdl": 3, "single": 2}, {"xdl": 1, "single": 0})
GFX950 = MatrixUnit(
    {"xdl": 4, "single": 2}, {"xdl": 2, "single": 0}, double_passes=16, waits_for_unit=True
)


def _result(t: Traits) -> int:
    return t.writes if t.is_matrix else 0


def _is_dot(t: Traits) -> bool:
    return t.name.startswith("v_dot")


def _outside_matrix(t: Traits) -> bool:
    return t.is_memory or (t.is_valu and not t.is_matrix)


def _dot_gap(earlier: Traits, later: Traits) -> int:
    factors = later.role("src0") | later.role("src1")
    return 0 if earlier.name == later.name and not factors & earlier.writes else 3


_EXEC_RULE = Rule(
    "a matrix instruction after the vector ALU wrote EXEC",
    valu_writes_exec,
    lambda t: t.is_matrix,
    4,
)


def matrix_rules(matrix: MatrixUnit) -> list[Rule]:
    """The rules of gfx90a and later."""
    return [
        _EXEC_RULE,
        Rule(
            "a matrix instruction on a register that the vector ALU wrote",
            lambda t: 0 if t.is_matrix or _is_dot(t) else valu_writes(t) & VECTORS,
            lambda t: t.reads if t.is_matrix else 0,
            2,
        ),
        Rule(
            "using a matrix result",
            _result,
            lambda t: t.reads | t.writes if _outside_matrix(t) else 0,
            matrix.latency,
            matrix.until_result,
            WAIT_STATES._replace(advance=matrix.advance),
        ),
        Rule(
            "multiplying by a matrix result",
            _result,
            lambda t: t.matrix_factors if t.is_matrix else 0,
            matrix.latency,
            matrix.until_result,
        ),
        Rule(
            "adding to a matrix result",
            _result,
            lambda t: t.matrix_sums if t.is_matrix else 0,
            lambda t: matrix.passes(t) + 2,
            matrix.until_sums,
        ),
        Rule(
            "overwriting C of a matrix instruction",
            lambda t: t.matrix_sums & ~t.writes if t.is_matrix and matrix.unit(t) == "xdl" else 0,
            lambda t: t.writes if _outside_matrix(t) else 0,
            lambda t: matrix.passes(t) - 1,
        ),
        Rule(
            "an f64 multiply-add after an f64 matrix instruction",
            lambda t: t.is_matrix and matrix.unit(t) == "double",
            lambda t: t.name in ("v_fma_f64", "v_fmac_f64"),
            2,
        ),
        Rule(
            "using a dot product",
            lambda t: t.writes if _is_dot(t) else 0,
            lambda t: t.reads | t.writes if _outside_matrix(t) else 0,
            3,
            _dot_gap,
        ),
    ]


def _accumulator_write(t: Traits) -> int:
    return t.writes if t.name == "v_accvgpr_write_b32" else 0


def _accumulator_read(t: Traits) -> int:
    return t.reads if t.name == "v_accvgpr_read_b32" else 0


def _feeds_accumulators(t: Traits) -> bool:
    return t.is_matrix or t.name == "v_accvgpr_write_b32"


def _after_passes(extra: int) -> Callable[[Traits], int]:
    return lambda t: GFX90A.passes(t) + extra


GFX908_RULES = [
    replace(_EXEC_RULE, second=_feeds_accumulators),
    Rule(
        "feeding the matrix unit a register that the vector ALU wrote",
        lambda t: valu_writes(t) & VECTORS & ~ACCUMULATOR_FILE,
        lambda t: t.reads if _feeds_accumulators(t) else 0,
        2,
    ),
    Rule("multiplying by a matrix result", _result, lambda t: t.matrix_factors * t.is_matrix, 4),
    Rule(
        "adding to part of a matrix result",
        _result,
        lambda t: t.matrix_sums * t.is_matrix,
        2,
        lambda earlier, later: 0 if earlier.writes == later.matrix_sums else 2,
    ),
    Rule("reading a matrix result", _result, _accumulator_read, _after_passes(2)),
    Rule("overwriting a matrix result", _result, _accumulator_write, _after_passes(-1)),
    Rule(
        "overwriting C of a matrix instruction",
        lambda t: t.matrix_sums * t.is_matrix,
        _accumulator_write,
        _after_passes(-3),
    ),
    Rule("adding to a new accumulator", _accumulator_write, lambda t: t.matrix_sums * t.is_matrix),
    Rule(
        "reading a new accumulator",
        _accumulator_write,
        lambda t: t.matrix_factors if t.is_matrix else _accumulator_read(t),
        3,
    ),
    Rule(
        "a memory access with a register copied from an accumulator",
        lambda t: t.writes if t.name == "v_accvgpr_read_b32" else 0,
        lambda t: t.reads * t.is_memory,
        2,
    ),
]
