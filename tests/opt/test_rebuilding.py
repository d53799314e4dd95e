"""`swizzle`, `rotate` and `overlap`: right on the emulator, and idle where they cannot be sure."""

import numpy as np
import pytest

from gemmsmith import api, emu
from gemmsmith.asm import llvm
from gemmsmith.asm.parser import parse
from gemmsmith.ir.flow import Graph
from gemmsmith.passes.analysis.lds import map_lds
from tests.support import triton_cases

THREADS, LDS = 128, 16384
KERNEL = """.amdgcn_target "amdgcn-amd-amdhsa--gfx950"
.text
.globl k
.p2align 8
.type k,@function
k:
s_load_dwordx4 s[4:7], s[0:1], 0
s_load_dword s8, s[0:1], 16
v_lshlrev_b32 v1, 4, v0
v_mov_b32 v2, v1
v_mov_b32 v3, 0
s_waitcnt lgkmcnt(0)
{before}
loop:
{body}
s_cbranch_scc1 loop
s_waitcnt vmcnt(0)
s_barrier
global_store_dword v1, v3, s[6:7]
s_endpgm
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.amdhsa_kernarg_size 20
.amdhsa_group_segment_fixed_size 16384
.amdhsa_next_free_vgpr 16
.amdhsa_next_free_sgpr 16
.amdhsa_accum_offset 16
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {{.name: k, .symbol: k.kd, .kernarg_segment_size: 20, .kernarg_segment_align: 8,
     .group_segment_fixed_size: 16384, .private_segment_fixed_size: 0, .wavefront_size: 64,
     .sgpr_count: 22, .vgpr_count: 16, .max_flat_workgroup_size: 128}}
.end_amdgpu_metadata
"""
STEP = "v_add_u32 v2, 0x800, v2\ns_sub_u32 s8, s8, 1\ns_cmp_lg_u32 s8, 0"
SUM = "\n".join(f"v_xad_u32 v3, v3, v{n}, v{n}" for n in range(4, 8))
# Each thread writes a row of 128 bytes' first 16, and reads another wave's.
STAGED = KERNEL.format(
    before="v_lshlrev_b32 v8, 7, v0\nv_xor_b32 v9, 0x2000, v8",
    body=f"""global_load_dwordx4 v[4:7], v2, s[4:5]
{STEP}
s_barrier
s_waitcnt vmcnt(0)
ds_write_b128 v8, v[4:7]
ds_write_b128 v8, v[4:7] offset:16
s_waitcnt lgkmcnt(0)
s_barrier
ds_read2_b64 v[4:7], v9 offset1:3
s_waitcnt lgkmcnt(0)
{SUM}""",
)
COPY = "s_add_u32 m0, s9, s10\ns_nop 0\nglobal_load_lds_dwordx4 v2, s[4:5]"
COPIED = KERNEL.format(
    before=f"""v_readfirstlane_b32 s9, v1
s_mov_b32 s10, 0
s_nop 4
{COPY}
v_xor_b32 v9, 0x400, v1""",
    body=f"""v_add_u32 v8, s10, v9
s_xor_b32 s10, s10, 0x800
v_add_u32 v2, 0x800, v2
s_waitcnt vmcnt(0)
s_barrier
{COPY}
ds_read_b128 v[4:7], v8
s_sub_u32 s8, s8, 1
s_cmp_lg_u32 s8, 0
s_waitcnt lgkmcnt(0)
{SUM}""",
)
SOURCES = {"swizzle": STAGED, "rotate": STAGED, "overlap": COPIED}


def launch(trips, blocks):
    """The input ends with what the kernel reads, so that a load too many is a finding."""
    data = np.random.default_rng(0).bytes(16 * THREADS * blocks)
    args = [emu.Buffer.from_bytes(data, "in"), emu.Buffer(16 * THREADS, "out")]
    args.append(np.int32(trips).tobytes())
    return emu.Launch((1, 1, 1), (THREADS, 1, 1), [emu.Argument(each) for each in args])


def loop_of(assembly):
    (program,) = parse(assembly).programs
    graph = Graph(program)
    return graph, next(at for at, each in enumerate(graph.successors) if at in each)


def run(assembly, trips, blocks):
    given = launch(trips, blocks)
    code = emu.load_code_object(llvm.assemble(assembly, "gfx950"))
    findings = emu.run(code, given).findings
    return given.args[1].value.read(0, 16 * THREADS).tobytes(), list(findings)


@pytest.mark.parametrize("name", SOURCES)
def test_results_are_kept_for_any_number_of_iterations(name):
    changed = api.opt(source=SOURCES[name], passes=[name]).assembly
    assert "loop_body:" in changed
    for trips in (1, 2, 5):
        blocks = trips + (name == "overlap")
        bits, findings = run(SOURCES[name], trips, blocks)
        assert any(bits)
        assert run(changed, trips, blocks) == (bits, findings) == (bits, [])


def test_swizzle_removes_the_conflicts():
    def worst(assembly):
        graph, at = loop_of(assembly)
        lds = map_lds(graph)
        assert lds.end() <= LDS
        return max(lds.conflicts(at, each) for each in graph.blocks[at].instructions)

    assert worst(STAGED) == 16
    assert worst(api.opt(source=STAGED, passes=["swizzle"]).assembly) <= 4


def test_rotate_has_a_load_in_flight_while_the_last_one_is_used():
    graph, at = loop_of(api.opt(source=STAGED, passes=["rotate"]).assembly)
    names = [each.mnemonic for each in graph.blocks[at].instructions]
    assert names.index("global_load_dwordx4") < names.index("ds_read2_b64")


def test_overlap_leaves_the_new_copy_in_flight():
    body = api.opt(source=COPIED, passes=["overlap"]).assembly.partition("loop_body:")[2]
    assert "vmcnt(1)" in body.partition("global_load_lds")[2].partition("s_barrier")[0]


STORE = "global_store_dword v1, v3, s[6:7]\nloop:"
UNKNOWN = ("v_xor_b32 v9, ", "v_xor_b32 v9, s8, v1 // ")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("swizzle", *UNKNOWN),
        ("swizzle", "offset:16", "offset:20"),  # It straddles 16 bytes.
        ("swizzle", "\nloop:", "\nflat_load_dword v10, v[12:13]\nloop:"),
        (
            "swizzle",
            ".amdhsa_kernarg_size",
            ".amdhsa_system_vgpr_workitem_id 1\n.amdhsa_kernarg_size",
        ),
        ("rotate", "\nloop:", f"\n{STORE}"),
        ("rotate", "s[4:5]\nv_add", "s[4:5] sc1\nv_add"),
        ("rotate", "\nloop:", "\ns_mov_b32 exec_lo, s8\nloop:"),
        ("overlap", *UNKNOWN),
        ("overlap", "s10, s10, 0x800", "s10, s10, 0x400"),  # The buffers overlap.
        ("overlap", "\nloop:", f"\n{STORE}"),
    ],
)
def test_nothing_is_rebuilt_on_a_guess(name, old, new):
    assert old in SOURCES[name]
    source = SOURCES[name].replace(old, new)
    assert api.opt(source=source, passes=[name]).assembly == api.opt(source=source).assembly


@pytest.mark.sweep
@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1250"])
def test_a_thin_triton_gemm_gains_and_verifies(arch):
    case = triton_cases.gemm(arch, tile=(16, 64, 128), size=(16, 64, 2048), out="f16", num_stages=2)
    result = api.opt(source=case.assembly, optimise=True, verify=case.launch())
    assert result.verified
    assert "_body:" in result.assembly
    before, after = (
        api.profile(case.code(each), launch=case.launch()).time_us
        for each in (case.assembly, result.assembly)
    )
    assert after < 0.9 * before


def test_swizzle_leaves_a_masked_lane_masked():
    mask = "v_mov_b32 v10, 0x7fffffff\nv_cmp_lt_u32 vcc, 3, v0\n"
    mask += "s_nop 1\nv_cndmask_b32 v9, v10, v9, vcc"
    source = STAGED.replace("\nloop:", f"\n{mask}\nloop:")
    changed = api.opt(source=source, passes=["swizzle"]).assembly
    assert "loop_body:" in changed
    assert run(changed, 2, 2) == (run(source, 2, 2)[0], [])


def test_vector_registers_may_pass_the_offset_of_accumulators_that_nothing_names():
    source = STAGED.replace("accum_offset 16", "accum_offset 4")
    printed = api.opt(source=source).assembly
    assert llvm.assemble(printed, "gfx950") == llvm.assemble(source, "gfx950")
