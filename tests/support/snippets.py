"""Short kernels in assembly, for testing the emulator.

A body starts with pointers to its three buffers in s[8:9], s[10:11] and s[12:13], its workgroup's
x in s2, its wave's number in s3, the lane's number in the workgroup in v0, and four times that in
v1. Words such as WAIT and BARRIER stand for each target's own spelling.
"""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from gemmsmith import emu
from gemmsmith.asm import llvm
from gemmsmith.emu.machine import MACHINES

FAMILIES = ("gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201", "gfx1250")

_WORDS = {
    9: {
        "WAIT": "s_waitcnt vmcnt(0) lgkmcnt(0)",
        r"LOADS\((\d+)\)": r"s_waitcnt vmcnt(\1)",
        r"LDS\((\d+)\)": r"s_waitcnt lgkmcnt(\1)",
        "BARRIER": "s_barrier",
    },
    10: {"WAIT": "s_waitcnt vmcnt(0) lgkmcnt(0)\ns_waitcnt_vscnt null, 0"},
    12: {
        "WAIT": "s_wait_loadcnt_dscnt 0\ns_wait_storecnt 0\ns_wait_kmcnt 0",
        r"LOADS\((\d+)\)": r"s_wait_loadcnt \1",
        r"LDS\((\d+)\)": r"s_wait_dscnt \1",
        "BARRIER": "s_barrier_signal -1\ns_barrier_wait -1",
    },
}
_SOURCE = """\
.amdgcn_target "amdgcn-amd-amdhsa--{target}"
.text
.globl test
.p2align 8
.type test,@function
test:
{code}
s_endpgm
.rodata
.p2align 6
.amdhsa_kernel test
{directives}
.end_amdhsa_kernel
.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {{.name: test, .symbol: test.kd, .kernarg_segment_size: {kernarg_size},
     .kernarg_segment_align: 8, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0,
     .wavefront_size: {wave_size}, .sgpr_count: 0, .vgpr_count: 0,
     .max_flat_workgroup_size: 512{metadata}}}
...
.end_amdgpu_metadata
"""


def lanes(arch):
    return MACHINES[arch].wave_sizes[0]


def _opening(machine, wave_size):
    return f"""
        s_load_dwordx4 s[8:11], s[0:1], 0
        s_load_dwordx2 s[12:13], s[0:1], 16
        v_lshlrev_b32 v1, 2, v0
        v_readfirstlane_b32 s3, v0
        WAIT
        {"s_mov_b32 s2, ttmp9" if machine.ids_in_ttmp else ""}
        s_lshr_b32 s3, s3, {wave_size.bit_length() - 1}
    """


def source(target, body, *, wave_size=None, bare=False, metadata="", **directives):
    """`directives` are the descriptor's, without `.amdhsa_`. A `bare` body has no opening."""
    machine = MACHINES[target.partition(":")[0]]
    wave_size = wave_size or machine.wave_sizes[0]
    code = body if bare else _opening(machine, wave_size) + body
    words = {}
    for generation, spellings in _WORDS.items():
        words |= spellings if generation <= machine.generation else {}
    for word, spelling in words.items():
        code = re.sub(rf"\b{word}(?!\w)", spelling, code)
    defaults = {"next_free_vgpr": 64, "next_free_sgpr": 64, "kernarg_size": 24}
    defaults |= {"user_sgpr_kernarg_segment_ptr": 1, "float_denorm_mode_32": 3}
    if machine.accumulators == "unified":
        defaults |= {"accum_offset": 64, "next_free_vgpr": 96}
    if len(machine.wave_sizes) > 1:
        defaults["wavefront_size32"] = int(wave_size == 32)
    directives = defaults | directives
    return _SOURCE.format(
        target=target,
        code="\n".join(line.strip() for line in code.splitlines() if line.strip()),
        directives="\n".join(f".amdhsa_{name} {value}" for name, value in directives.items()),
        kernarg_size=directives["kernarg_size"],
        wave_size=wave_size,
        metadata=f", {metadata}" if metadata else "",
    )


@cache
def code_object(target, body, **options):
    text = source(target, body, **options)
    return llvm.assemble(text, target.partition(":")[0], lines=True)


@cache
def build(target, body, *, lds=0, **options):
    data = code_object(target, body, group_segment_fixed_size=lds, **options)
    return emu.load_code_object(data)


def as_buffer(value):
    """From an array, or from a number of zero bytes."""
    if isinstance(value, emu.Buffer):
        return value
    return emu.Buffer(value) if isinstance(value, int) else emu.Buffer.from_bytes(value)


def launch(code, *buffers, waves=1, groups=1, **options):
    block = (waves * code.kernel().wave_size, 1, 1)
    arguments = [emu.Argument(as_buffer(buffer)) for buffer in buffers]
    return emu.Launch((groups, 1, 1), block, arguments, **options)


@dataclass
class Ran:
    outcome: emu.Outcome
    buffers: list

    @property
    def kinds(self):
        return sorted({finding.kind for finding in self.outcome.findings})

    @property
    def message(self):
        """That of the only finding."""
        (finding,) = self.outcome.findings
        return finding.message

    def result(self, number=0, dtype=np.uint32):
        """A buffer's contents, after a run with no finding."""
        assert self.outcome.findings == []
        buffer = self.buffers[number]
        return buffer.read(0, buffer.size).view(dtype)


def run(code, *buffers, waves=1, groups=1, cluster=None, **options):
    """The snippets leave out wait states, so `hazard` findings are dropped."""
    started = launch(code, *buffers, waves=waves, groups=groups, cluster=cluster)
    outcome = emu.run(code, started, **options)
    outcome.findings[:] = [finding for finding in outcome.findings if finding.kind != "hazard"]
    return Ran(outcome, [argument.value for argument in started.args])
