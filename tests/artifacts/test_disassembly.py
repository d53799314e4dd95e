"""Compiled kernels come back as assembly that does the same."""

import numpy as np
import pytest

from gemmsmith import api, emu
from gemmsmith.api.readable import assembly_from
from gemmsmith.artifacts.disassembly.listing import disassemble
from gemmsmith.artifacts.load import load_assembly
from gemmsmith.errors import GemmsmithError
from tests.support import bundles, snippets
from tests.support.gemms import kernel, partly_in_sweep

SOURCE = """
__constant__ int table[4] = {1, 2, 3, 4};
__device__ int zero, *pointer = &table[2];
__device__ __attribute__((noinline)) int square(int x) { return x * x + table[x & 3]; }
__global__ void look(int *p, int n) {
  int sum = zero + *pointer;
#pragma nounroll
  for (int i = 0; i < n; i++) sum += square(X + i);
  p[X] = sum;
}
__global__ void other(int *p) { p[X] = 5; }
"""
TARGETS = ["gfx908", "gfx90a:xnack-", "gfx942", "gfx1030", "gfx1100", "gfx1201", "gfx1250"]


def text_of(data):
    code = emu.load_code_object(data)
    return disassemble(code, list(code.kernels.values()))


@pytest.mark.parametrize("target", partly_in_sweep(TARGETS, "gfx942", "gfx1250"))
def test_calls_variables_and_pointers_are_found_wherever_they_move(target, tmp_path):
    path = tmp_path / "k.hipfb"
    path.write_bytes(bundles.bundle({target: bundles.compiled(SOURCE, target)}))
    text = assembly_from(path, name="look")
    assert f'--{target}"' in text and "other" not in text and "other" in assembly_from(path)
    moved = text.replace("_Z4lookPii:\n", "_Z4lookPii:\n" + "    s_nop 0\n" * 3)
    assert moved != text
    code = load_assembly(api.opt(source=moved).assembly)
    out = emu.Buffer(128)
    arguments = [emu.Argument(out), emu.Argument(np.int32(3).tobytes())]
    assert emu.run(code, emu.Launch((1, 1, 1), (32, 1, 1), arguments)).findings == []
    x = np.arange(32)[:, None] + np.arange(3)
    assert (out.read(0, 128).view(np.int32) == 3 + (x * x + x % 4 + 1).sum(axis=1)).all()


@pytest.mark.parametrize("arch", partly_in_sweep(["gfx942", "gfx1100", "gfx1250"], "gfx942"))
def test_a_gemm_comes_back_byte_for_byte(arch):
    data = kernel(arch, "f16", tile="16x16").code_object
    old, new = emu.load_code_object(data), load_assembly(text_of(data))
    for name, each in old.kernels.items():
        assert new.code_of(name) == old.code_of(name)
        assert new.kernels[name].metadata == each.metadata


def test_the_entry_for_preloaded_arguments_stays_aligned():
    body = "s_branch in\n.p2align 8\nin:\ns_mov_b32 s5, s2"
    settings = {"user_sgpr_kernarg_preload_length": 1, "user_sgpr_count": 3}
    text = text_of(snippets.code_object("gfx942", body, bare=True, **settings))
    assert "    s_branch in\n.p2align 8\nin:\n" in text


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("s_getpc_b64 s[4:5]\ns_add_u32 s4, s4, s6", r"`s_getpc_b64 s\[4:5\]` .* not constant"),
        ("s_branch 1\ns_mov_b32 s4, 0x12345", "within an instruction"),
        ("s_branch 9999", "outside its functions"),
        (".long 0xffffffff", "test has, at 0x"),
    ],
)
def test_code_that_cannot_move_is_refused(body, words):
    with pytest.raises(GemmsmithError, match=f"back into assembly: .*{words}"):
        text_of(snippets.code_object("gfx942", body))


def test_a_descriptor_that_no_directive_gives_is_refused():
    data = bytearray(snippets.code_object("gfx942", ""))
    data[emu.load_code_object(data).symbols["test.kd"].address + 49] |= 4  # a raised priority
    with pytest.raises(GemmsmithError, match="no directives give the descriptor"):
        text_of(data)


def test_options_that_cannot_be_honoured_are_refused(tmp_path):
    (tmp_path / "k.co").write_bytes(snippets.code_object("gfx942", ""))
    (tmp_path / "k.s").write_text(snippets.source("gfx942", ""))
    with pytest.raises(GemmsmithError, match="does not pack code into a host's file"):
        assembly_from(tmp_path / "k.co", output="lib.so")
    with pytest.raises(GemmsmithError, match="is assembly"):
        assembly_from(tmp_path / "k.s", name="test")


def test_vector_registers_past_the_accumulators_offset_take_no_more_room():
    data = snippets.code_object("gfx942", "v_mov_b32 v89, 0", next_free_vgpr=96, accum_offset=64)
    result = api.opt(source=text_of(data))
    assert ".amdhsa_next_free_vgpr 96" in result.assembly and result.warnings == []


def test_tensilelites_long_branch_gets_its_label_back():
    body = """
        s_getpc_b64 s[4:5]
        s_add_i32 s6, far, 4
        s_add_u32 s4, s4, s6
        s_addc_u32 s5, s5, 0
        s_setpc_b64 s[4:5]
        .fill 40, 4, 0xbf920002
        far:
    """
    text = text_of(snippets.code_object("gfx942", body))
    assert "s_add_i32 s6, far, 4" in text and "far:\n    s_endpgm" in text
