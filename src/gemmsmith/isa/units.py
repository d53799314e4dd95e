"""The units that execute instructions, and cheap estimates of how long they take.

The figures steer scheduling and the merging of waits. Nothing's correctness rests on them, except
for `matrix_passes`, which sets hazard distances.
"""

import re
from enum import IntEnum, auto
from functools import cache
from typing import NamedTuple

from gemmsmith.isa.targets import Generation, Target


class Unit(IntEnum):
    SALU = auto()
    SMEM = auto()
    VALU = auto()
    MATRIX = auto()
    LDS = auto()
    VMEM = auto()
    TENSOR = auto()
    BARRIER = auto()
    BRANCH = auto()
    WAIT = auto()
    """Waits, no-ops and hints: they compute nothing."""


_UNITS = {
    Unit.MATRIX: r"v_(mfma|smfmac|wmma|swmmac)_",
    Unit.VALU: r"v_",
    Unit.LDS: r"ds_",
    Unit.VMEM: r"(t?buffer|global|flat|scratch|cluster|image)_",
    Unit.TENSOR: r"tensor_",
    Unit.BARRIER: r"s_barrier",
    Unit.BRANCH: r"s_(c?branch|endpgm|code_end|set_?pc|swap_?pc|add_pc|call)",
    Unit.WAIT: r"s_(wait|nop|delay_alu|clause)",
    Unit.SMEM: r"s_(buffer_|load|store|atomic|scratch|dcache|gl1_inv|mem(real)?time|prefetch)",
}
TRANSCENDENTAL = r"v_(s_)?(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_"


@cache
def unit_of(mnemonic: str) -> Unit:
    return next((unit for unit, rule in _UNITS.items() if re.match(rule, mnemonic)), Unit.SALU)


class Timing(NamedTuple):
    """Cycles on one generation."""

    issue: int
    """Between two instructions of one wave."""
    valu: int
    lds: int
    smem: int
    vmem: int
    lds_bytes: int
    """What LDS moves for one SIMD in a cycle, while the others use it too."""


_TIMINGS = {
    Generation.GFX9: Timing(4, 4, 96, 160, 600, 32),
    Generation.GFX10: Timing(1, 5, 64, 120, 500, 64),
    Generation.GFX11: Timing(1, 5, 64, 120, 500, 64),
    Generation.GFX12: Timing(1, 5, 64, 120, 500, 64),
    Generation.GFX125: Timing(1, 5, 96, 120, 600, 128),
}

# Passes by the instruction's shape and input type. The first match counts.
_MFMA = ((r"4x4x4.*f64", 4), (r"4x4x", 2), (r"16x16x", 8), (r"32x32x", 16))
_MFMA_CDNA3 = (
    (r"16x16x(8|16|32|64|128)(?!\d|_f8f6f4)", 4),
    (r"32x32x(4_?xf32|8|16|32|64)(?!\d|_f8f6f4)", 8),
    *_MFMA,
)
_PASSES = {
    "cdna1": _MFMA,
    "cdna2": _MFMA,
    "cdna3": _MFMA_CDNA3,
    "cdna4": ((r"16x16x4_?f64", 16), *_MFMA_CDNA3),
    "rdna3": ((r"iu4", 16), (r"", 32)),
    "rdna4": ((r"x\d+_b?f16", 16), (r"", 8)),
    "cdna5": ((r"iu8|x4_f32", 16), (r"wmma_\w+x64_(fp|bf)8", 4), (r"", 8)),
}


def timing(target: Target) -> Timing:
    return _TIMINGS[target.generation]


def matrix_passes(mnemonic: str, target: Target) -> int:
    """Issue slots for which a matrix instruction holds its pipe, with its widest inputs."""
    rows = _PASSES.get(target.matrix or "", ())
    return next((passes for rule, passes in rows if re.search(rule, mnemonic)), 16)


def lds_cycles(mnemonic: str, target: Target) -> int:
    """How long a wave's access keeps its share of LDS busy, with no bank conflict."""
    width = re.search(r"_[biuf](\d+)", mnemonic)
    size = max(int(width[1]) // 8, 4) if width else 4
    twice = re.search(r"(read|write)2|2addr", mnemonic)
    return size * (2 if twice else 1) * target.wave_size // timing(target).lds_bytes


def issue_cycles(mnemonic: str, target: Target) -> int:
    """Cycles until the wave's next instruction, or for a matrix one until its pipe is free."""
    return _estimate(mnemonic, target)[0]


def latency(mnemonic: str, target: Target) -> int:
    """Cycles from issue until the result can be used, on a quiet machine."""
    return _estimate(mnemonic, target)[1]


_ESTIMATES: dict[tuple[str, str, int], tuple[int, int]] = {}


def _estimate(mnemonic: str, target: Target) -> tuple[int, int]:
    # Hashing a whole target would cost more than the rest of the look-up.
    key = (mnemonic, target.name, target.wave_sizes[0])
    if key not in _ESTIMATES:
        _ESTIMATES[key] = _work_out(mnemonic, target)
    return _ESTIMATES[key]


def _work_out(mnemonic: str, target: Target) -> tuple[int, int]:
    cycles = timing(target)
    match unit_of(mnemonic):
        case Unit.MATRIX:
            busy = matrix_passes(mnemonic, target) * cycles.issue
            return busy, busy + 4 * cycles.issue
        case Unit.VALU:
            halves = target.wave_size // 32 if cycles.issue == 1 else 1
            slow = re.match(rf"{TRANSCENDENTAL}|v_mul_(lo|hi)_[iu]32|v_mad_\w*64", mnemonic)
            issue = cycles.issue * halves * (4 if slow else 1)
            return issue, issue + cycles.valu - cycles.issue
        case Unit.LDS:
            return cycles.issue, cycles.lds + lds_cycles(mnemonic, target)
        case Unit.SMEM:
            return cycles.issue, cycles.smem
        case Unit.VMEM | Unit.TENSOR:
            return 2 * cycles.issue, cycles.vmem
        case _:
            return cycles.issue, max(cycles.issue, 2)
