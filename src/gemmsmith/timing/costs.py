"""What one instruction asks of a compute unit, whatever its addresses."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from gemmsmith.emu.batch import Array
from gemmsmith.emu.checks.counters import COUNTERS
from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.op import Op
from gemmsmith.isa import units
from gemmsmith.isa.targets import Generation, Target
from gemmsmith.isa.units import Unit


class Kind(IntEnum):
    """How the simulation treats an instruction."""

    IDLE = 0
    SCALAR = 1
    VECTOR = 2
    MATRIX = 3
    WAIT = 4
    SCALAR_MEMORY = 5
    LDS = 6
    LOAD = 7
    STORE = 8
    ATOMIC = 9
    BARRIER = 10
    SIGNAL = 11
    BARRIER_WAIT = 12
    BRANCH = 13


COUNTER_NAMES = (
    *("vmcnt", "lgkmcnt", "vscnt"),
    *("loadcnt", "storecnt", "dscnt", "kmcnt", "asynccnt", "tensorcnt"),
)
NO_COUNTER = -1
WIDE, INTEGER, NARROW = 1, 2, 4  # traits: 32x32 and up, integers, floats of at most 8 bits
TRAITS = 8
MATRIX_KINDS = {"sparse GEMM": "smfmac|swmmac", "f64 GEMM": "f64$", "f32 GEMM": r"x\d+_?x?f32$"}
"""Instructions whose kernels are too unlike other GEMMs to share their measured error."""
NO_PRIORITY = -1

_SHAPE = re.compile(r"_(\d+)x(\d+)x(\d+)")
_NARROW_FLOATS = re.compile(r"fp8|bf8|f4")
_FLOPS_OF_A_LANE = (
    (r"v_dot8", 16),
    (r"v_dot4", 8),
    (r"v_(dual_)?dot2|v_pk_fma", 4),
    (r"v_(dual_)?(fma|mac|mad)\w*_(mix|f\d)", 2),
)
# CDNA runs these on the matrix unit's ALUs, so they do not overlap with its instructions.
_ON_THE_MATRIX_UNIT = re.compile(r"v_pk_(fma|mul|add)_f32|v_dot")
# Nothing runs beside f64 products, or f32 ones since CDNA 3, whose names have the underscore.
_BLOCKS_THE_VECTOR_ALU = re.compile(r"v_mfma.*(f64|_f32)$")
_FIRST_NARROW_FORMAT, _FP4 = 2, 4
_SLEEP_CYCLES = 64
_WORKGROUP_BARRIER = 0xFFFF


class Cost(NamedTuple):
    kind: int
    issue: float  # cycles until the wave's next instruction
    vector: float = 0  # cycles for which it holds the vector ALU
    matrix: float = 0  # and the matrix unit
    flops: float = 0
    traits: int = 0  # of a matrix instruction, which change the power that it draws
    counter: int = NO_COUNTER  # that it joins, or for a wait the first that it names
    most: int = 0  # what may be on that counter when it starts
    second_counter: int = NO_COUNTER
    second_most: int = 0
    through_lds: bool = False  # a copy between memory and LDS
    priority: int = NO_PRIORITY  # that it gives its wave
    matrix_kind: int = -1  # its place in MATRIX_KINDS
    coherent: bool = False  # it goes past the caches that workgroups do not share


COST = np.dtype(
    [
        *[("kind", "i4"), ("issue", "f4"), ("vector", "f4"), ("matrix", "f4"), ("flops", "f4")],
        *[("traits", "i4"), ("counter", "i4"), ("most", "i4")],
        *[("second_counter", "i4"), ("second_most", "i4"), ("through_lds", "i4")],
        *[("priority", "i4"), ("matrix_kind", "i4"), ("coherent", "i4")],
    ]
)


def costs_of(ops: Sequence[Op], target: Target) -> Array:
    """A `COST` for each."""
    for op in ops:
        if Cost not in op.facts:
            op.facts[Cost] = np.array(_cost(op, target), COST).tobytes()
    return np.frombuffer(bytearray().join(op.facts[Cost] for op in ops), COST)


def _cost(op: Op, target: Target) -> Cost:
    inst, slot = op.inst, units.timing(target).issue
    match units.unit_of(inst.mnemonic):
        case Unit.MATRIX:
            return _matrix(inst, target, slot)
        case Unit.VALU:
            return _vector(inst, target, slot)
        case Unit.LDS | Unit.VMEM | Unit.TENSOR | Unit.SMEM:
            return _memory(op, slot)
        case Unit.BARRIER:
            return Cost(_barrier(inst), slot)
        case Unit.BRANCH:
            return Cost(Kind.BRANCH, slot)
        case Unit.WAIT:
            return _wait(op, slot)
    if inst.name == "s_sleep":
        return Cost(Kind.IDLE, slot + _SLEEP_CYCLES * (inst.modifier("simm16") & 127))
    if inst.name == "s_setprio":
        return Cost(Kind.SCALAR, slot, priority=inst.modifier("simm16") & 3)
    return Cost(Kind.SCALAR, slot)


def _matrix(inst: Instruction, target: Target, slot: int) -> Cost:
    shape = _SHAPE.search(inst.name)
    assert shape
    m, n, k = map(int, shape.groups())
    cycles = units.issue_cycles(inst.mnemonic, target)
    if "f8f6f4" in inst.name:
        cdna = min(inst.modifier("cbsz"), inst.modifier("blgp")) >= _FIRST_NARROW_FORMAT
        both_fp4 = inst.modifier("matrix_a_fmt") == inst.modifier("matrix_b_fmt") == _FP4
        cycles //= 2 if cdna or both_fp4 else 1
    results = inst.operands["dst"].width * target.wave_size // (2 if "f64" in inst.name else 1)
    blocks = max(results // (m * n), 1)
    vector = cycles if _BLOCKS_THE_VECTOR_ALU.match(inst.name) else 0
    issue = slot * (2 if "_scale" in inst.name else 1)  # the scales are an instruction of their own
    traits = WIDE * (min(m, n) > 16) | INTEGER * ("_i32_" in inst.name)
    traits |= NARROW * bool(_NARROW_FLOATS.search(inst.name))
    kinds = (n for n, rule in enumerate(MATRIX_KINDS.values()) if re.search(rule, inst.name))
    flops = 2 * m * n * k * blocks
    return Cost(Kind.MATRIX, issue, vector, cycles, flops, traits, matrix_kind=next(kinds, -1))


def _vector(inst: Instruction, target: Target, slot: int) -> Cost:
    cycles = units.issue_cycles(inst.mnemonic, target)
    cdna = target.generation is Generation.GFX9
    if inst.name.endswith("_f64") and Generation.GFX9 < target.generation < Generation.GFX125:
        cycles *= 16
    halves = (inst, inst.second) if inst.second else (inst,)
    flops = target.wave_size * sum(_lane_flops(half.mnemonic) for half in halves)
    matrix = cycles if cdna and _ON_THE_MATRIX_UNIT.match(inst.name) else 0
    return Cost(Kind.VECTOR, cycles if cdna else slot, cycles, matrix, flops)


@cache
def _lane_flops(mnemonic: str) -> int:
    return next((flops for rule, flops in _FLOPS_OF_A_LANE if re.match(rule, mnemonic)), 0)


def _memory(op: Op, slot: int) -> Cost:
    inst = op.inst
    queue = COUNTERS[op.machine.generation].queues.get(op.queue)
    if queue is None:
        return Cost(Kind.IDLE, slot)
    words = inst.name.split("_")
    if inst.encoding in ("smem", "ds"):
        kind = Kind.LDS if inst.encoding == "ds" else Kind.SCALAR_MEMORY
    else:
        kind = Kind.ATOMIC if "atomic" in words else Kind.LOAD if "load" in words else Kind.STORE
    # Data leaves the register file at about two registers a slot.
    sent = sum(inst.operands[role].width for role in ("data", "data1") if role in inst.operands)
    counter = COUNTER_NAMES.index(queue.counter)
    copies = "lds" in words or bool(inst.modifier("lds"))
    # On CDNA, LDS takes one a slot: MI325X's thread traces show 12 cycles for ds_write_b64.
    is_narrow = kind == Kind.LDS and op.machine.generation == 9
    issue = slot * (1 + (sent if is_narrow else sent // 2))
    most = queue.capacity - 1
    return Cost(kind, issue, counter=counter, most=most, through_lds=copies, coherent=op.coherent)


def _barrier(inst: Instruction) -> Kind:
    """Cluster and named barriers cost their issue alone."""
    if inst.name == "s_barrier":
        return Kind.BARRIER
    operand = inst.operands.get("src0")
    if (operand.value if operand else inst.modifier("simm16")) & 0xFFFF != _WORKGROUP_BARRIER:
        return Kind.IDLE
    return Kind.BARRIER_WAIT if inst.name == "s_barrier_wait" else Kind.SIGNAL


def _wait(op: Op, slot: int) -> Cost:
    inst, counters = op.inst, COUNTERS[op.machine.generation]
    if inst.name == "s_nop":
        return Cost(Kind.IDLE, slot * (1 + (inst.modifier("simm16") & 15)))
    if inst.name == "s_delay_alu":
        return Cost(Kind.IDLE, 0)
    counts = counters.counts(inst) if inst.name in counters.waits else {}
    named = [(COUNTER_NAMES.index(name), n) for name, n in counts.items() if name in COUNTER_NAMES]
    if not named:
        return Cost(Kind.IDLE, slot)
    (counter, most), (second, second_most) = named[0], named[-1]
    return Cost(
        Kind.WAIT, slot, counter=counter, most=most, second_counter=second, second_most=second_most
    )
