"""Code objects and launches: what a wave starts with, and what is refused."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmsmith import emu
from gemmsmith.asm import llvm
from gemmsmith.emu.machine import MACHINES
from gemmsmith.errors import GemmsmithError
from tests.support.snippets import build, code_object, launch, run, source

EVERY_TARGET = [(arch, size) for arch, machine in MACHINES.items() for size in machine.wave_sizes]


@pytest.mark.parametrize(("arch", "wave_size"), EVERY_TARGET)
def test_every_target_gives_each_lane_its_place(arch, wave_size):
    machine = MACHINES[arch]
    from_trap = "s_mov_b32 s2, ttmp9\ns_and_b32 s3, ttmp7, 0xffff\ns_lshr_b32 s4, ttmp7, 16"
    unpack = "v_bfe_u32 v1, v0, 10, 10\nv_bfe_u32 v2, v0, 20, 10\nv_and_b32 v0, 0x3ff, v0"
    body = f"""
        s_load_dwordx2 s[8:9], s[0:1], 0
        {from_trap if machine.ids_in_ttmp else ""}
        {unpack if machine.packed_thread_ids else ""}
        v_mov_b32 v3, s4
        v_mad_u32_u24 v3, v3, 3, s3
        v_mad_u32_u24 v3, v3, 2, s2
        v_mad_u32_u24 v3, v3, 2, v2
        v_mad_u32_u24 v3, v3, 7, v1
        v_mad_u32_u24 v3, v3, 5, v0
        v_lshlrev_b32 v4, 2, v3
        WAIT
        global_store_dword v4, v3, s[8:9]
    """
    ids = {"system_sgpr_workgroup_id_y": 1, "system_sgpr_workgroup_id_z": 1}
    code = build(arch, body, bare=True, wave_size=wave_size, system_vgpr_workitem_id=2, **ids)
    out = emu.Buffer(4 * 24 * 70)
    outcome = emu.run(code, emu.Launch((2, 3, 4), (5, 7, 2), [emu.Argument(out)]))
    assert (code.arch, code.kernel().wave_size) == (arch, wave_size)
    assert [finding for finding in outcome.findings if finding.kind != "hazard"] == []
    assert out.read(0, out.size).view(np.uint32).tolist() == list(range(24 * 70))


@pytest.mark.parametrize("arch", ["gfx1201", "gfx1250"])
@pytest.mark.parametrize(("axes", "expected"), [("", None), ("y", 1), ("yz", 2 << 16 | 1)])
def test_ttmp7_holds_only_the_ids_that_the_descriptor_asks_for(arch, axes, expected):
    """The RDNA 4 and CDNA 5 manuals, "SGPR Initialization"."""
    ids = {f"system_sgpr_workgroup_id_{axis}": 1 for axis in axes}
    code = build(arch, "v_mov_b32 v2, ttmp7\nglobal_store_b32 v1, v2, s[8:9]", **ids)
    out = emu.Buffer(4)
    started = emu.Launch((1, 2, 3), (1, 1, 1), [emu.Argument(out)])
    kinds = {each.kind for each in emu.run(code, started, workgroups=[(0, 1, 2)]).findings}
    assert kinds - {"hazard"} == (set() if axes else {"uninitialised"})
    assert not axes or out.read(0, 4).view(np.uint32)[0] == expected


@pytest.mark.parametrize(
    ("arch", "fallback"), [("gfx942", "s_endpgm\n.p2align 8"), ("gfx1250", "")]
)
def test_preloaded_arguments_arrive_in_registers(arch, fallback):
    body = f"{fallback}\nv_mov_b32 v2, 0\nv_mov_b32 v3, s4\nglobal_store_dword v2, v3, s[2:3]"
    preload = {"user_sgpr_kernarg_preload_length": 3, "user_sgpr_kernarg_preload_offset": 2}
    code, out = build(arch, body, bare=True, **preload), emu.Buffer(4)
    arguments = [emu.Argument(b"\1\0"), emu.Argument(out), emu.Argument(struct.pack("<I", 77))]
    assert emu.run(code, emu.Launch((1, 1, 1), (1, 1, 1), arguments)).completed
    assert out.read(0, 4).view(np.uint32)[0] == 77


def test_hidden_arguments_and_the_dispatch_packet_describe_the_launch():
    body = """
        s_load_dwordx4 s[8:11], s[2:3], 0
        s_load_dword s12, s[0:1], 12
        WAIT
        s_store_dwordx2 s[10:11], s[8:9], 0
        s_store_dword s12, s[8:9], 8
    """
    hidden = (("block_count_x", 8, 4), ("group_size_x", 12, 2), ("grid_dims", 14, 2))
    entries = [f"{{.value_kind: hidden_{k}, .offset: {at}, .size: {n}}}" for k, at, n in hidden]
    metadata = f".args: [{', '.join(entries)}]"
    code = build("gfx942", body, bare=True, metadata=metadata, user_sgpr_dispatch_ptr=1)
    ran = run(code, 12, waves=2, groups=9, workgroups=[(4, 0, 0)])
    assert ran.result().tolist() == [9, 128 | 1 << 16, 9 * 128]


def test_constants_in_the_code_object_can_be_read():
    body = """
        s_getpc_b64 s[4:5]
        s_add_u32 s4, s4, table@gotpcrel32@lo+4
        s_addc_u32 s5, s5, table@gotpcrel32@hi+12
        s_load_dwordx2 s[4:5], s[4:5], 0
        WAIT
        s_load_dword s6, s[4:5], 4
        WAIT
        s_store_dword s6, s[8:9], 0
        .pushsection .rodata
        .globl table
        table: .long 3, 4
        .popsection
    """
    assert run(build("gfx942", body), 4).result()[0] == 4


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: b"", "not an ELF file"),
        (lambda data: data[:40], "cut short: the ELF header"),
        (lambda data: data[:-1], "cut short: the table of sections"),
        (lambda data: data[:18] + b"\x3e\0" + data[20:], "built for x86-64"),
        (lambda data: data[:16] + b"\1\0" + data[18:], "not linked"),
        (lambda data: data[:48] + b"\x2f" + data[49:], "target that is not modelled"),
        (lambda data: b"__CLANG_OFFLOAD_BUNDLE__" + data, "offload bundle"),
        (lambda data: data.replace(b"test.kd", b"test.xx"), "no kernel descriptor"),
        (lambda data: data.replace(b"\xa7.symbol", b"\xc1.symbol"), "metadata cannot be read"),
    ],
)
def test_a_bad_file_is_refused_by_name(change, words):
    with pytest.raises(GemmsmithError, match=f"^k.co .*{words}"):
        emu.load_code_object(change(code_object("gfx942", "")), name="k.co")


def test_another_targets_name_is_refused():
    with pytest.raises(GemmsmithError, match="built for gfx942, not gfx950"):
        emu.load_code_object(code_object("gfx942", ""), arch="gfx950")


@given(st.data())
def test_a_damaged_file_runs_or_is_refused(data):
    damaged = bytearray(code_object("gfx942", "global_store_dword v1, v0, s[8:9]"))
    used = [place for place, byte in enumerate(damaged) if byte]
    for _ in range(3):
        damaged[data.draw(st.sampled_from(used)) ^ data.draw(st.integers(0, 3))] = data.draw(
            st.integers(0, 255)
        )
    try:
        code = emu.load_code_object(bytes(damaged))
        ran = run(code, 256, limits=emu.Limits(steps=1000, memory=1 << 26))
    except GemmsmithError as error:
        assert str(error)
    else:
        assert ran.outcome.completed or ran.outcome.findings


@pytest.mark.parametrize(
    ("arch", "change", "words"),
    [
        ("gfx942", {"block": (1024, 1, 1)}, "allows 512"),
        ("gfx942", {"block": (0, 1, 1)}, "each 1 or more"),
        ("gfx942", {"lds": 65537}, "has 0 to 65,536"),
        ("gfx942", {"kernel": "tset"}, "Did you mean test"),
        ("gfx942", {"args": [emu.Argument(bytes(8))] * 4}, "argument 3 takes bytes 24 to 32"),
        ("gfx942", {"args": [emu.Argument(bytes(8)), emu.Argument(bytes(4), 4)]}, "overlap"),
        ("gfx942", {"grid": (1 << 26, 1, 1)}, "workgroups in x"),
        ("gfx942", {"grid": (2, 1, 1), "cluster": (2, 1, 1)}, "no clusters"),
        ("gfx1250", {"grid": (3, 1, 1), "cluster": (2, 1, 1)}, "not a multiple"),
        ("gfx1250", {"grid": (1, 65537, 1)}, "workgroups in y"),
    ],
)
def test_a_launch_that_does_not_fit_is_refused(arch, change, words):
    code = build(arch, "")
    with pytest.raises(GemmsmithError, match=words):
        emu.run(code, replace(launch(code), **change))


def test_an_empty_grid_runs_nothing():
    assert run(build("gfx942", ""), groups=0).outcome.instructions == 0


@pytest.mark.parametrize(
    "instruction",
    ["ds_gws_init v0 gds", "s_getreg_b32 s4, hwreg(3)", "buffer_load_format_x v2, off, s[8:11], 0"],
)
def test_an_instruction_that_is_not_modelled_is_named(instruction):
    with pytest.raises(GemmsmithError, match=f"{instruction.split()[0]}.* is not modelled"):
        run(build("gfx90a", instruction))


def test_a_kernel_keeps_the_custom_config_of_its_note():
    text = source("gfx942", "").replace("---\n", "---\ncustom.config: {DepthU: 64}\n")
    kernel = emu.load_code_object(llvm.assemble(text, "gfx942")).kernel()
    assert kernel.metadata["custom.config"] == {"DepthU": 64}
    assert "custom.config" not in build("gfx942", "").kernel().metadata
