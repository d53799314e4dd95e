"""Forms that hardware gets wrong. Each test names the workaround of LLVM's that it follows."""

import numpy as np
import pytest

from gemmsmith.asm.descriptor import preloaded
from gemmsmith.asm.parser import parse
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.effects import effects
from gemmsmith.lang import Global, Kind, Scalar
from gemmsmith.passes.lowering.errata import avoid_errata
from gemmsmith.passes.lowering.interlocks import insert_interlocks
from tests.support.language import kernel, run


def after(change, arch, code):
    (program,) = parse(code.replace("; ", "\n"), arch=arch).programs
    change(program)
    return list(program.instructions())


def names(instructions):
    return [each.mnemonic for each in instructions]


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("family", ["gfx1100", "gfx1102", "gfx1101", "gfx1100-w64"])
def test_wave32_on_gfx1100_and_gfx1102_starts_with_16_scalar_registers(family, axes):
    """FeatureUserSGPRInit16Bug."""
    k = kernel(family, out="pointer")
    number = sum((k.group(axis) << axis for axis in range(1, axes)), k.group(0))
    with k.when(k.thread == 0):
        Global(k.arguments["out"] + number * 4).store(number + 1)
    out = np.zeros(1 << axes, np.uint32)
    run(k, (2,) * axes, out=out)
    assert out.tolist() == list(range(1, len(out) + 1))
    assert preloaded(k.program()).sgprs == (16 if family in ("gfx1100", "gfx1102") else 2 + axes)


@pytest.mark.parametrize(
    ("arch", "code", "is_mended"),
    [
        ("gfx90a", "v_lshlrev_b64 v[0:1], v7, v[2:3]", True),
        ("gfx90a", "v_lshrrev_b64 v[0:1], v15, v[0:1]", True),
        ("gfx90a", "v_lshlrev_b64 v[8:9], v7, v[2:3]", False),
        ("gfx90a", "v_lshlrev_b64 v[0:1], v6, v[2:3]", False),
        ("gfx942", "v_lshlrev_b64 v[0:1], v7, v[2:3]", False),
    ],
)
def test_gfx90a_does_not_shift_by_its_last_register(arch, code, is_mended):
    """fixShift64HighRegBug."""
    (original,), mended = after(lambda _: None, arch, code), after(avoid_errata, arch, code)
    if not is_mended:
        assert [each.operands for each in mended] == [original.operands]
        return
    there, shift, back = mended
    result, amount, source = shift.operands
    assert (result, source) == original.operands[::2]
    assert names([there, back]) == ["v_swap_b32"] * 2
    assert there.operands == back.operands == (amount, original.operands[1])
    assert amount.start % 8 != 7 and not amount.mask & (result.mask | source.mask)


@pytest.mark.parametrize("family", ["gfx942", "gfx1010", "gfx1250"])
def test_a_wide_scalar_load_keeps_its_address_for_a_replay(family):
    """The early-clobber forms of S_LOAD, on targets with XNACK."""
    k = kernel(family, source="pointer", out="pointer")
    pair = k.variable(k.arguments["source"])
    Scalar(pair).load(Kind.U64, into=pair)
    with k.when(k.thread == 0):
        Global(k.arguments["out"]).store(pair)
    out = np.zeros(1, np.uint64)
    run(k, source=np.array([5 << 32 | 7], np.uint64), out=out)
    assert out[0] == 5 << 32 | 7
    program = k.program()
    loads = [effects(i, k.target) for i in program.instructions() if "s_load" in i.mnemonic]
    assert len(loads) == 2 and not any(each.read_mask & each.write_mask for each in loads)
    copy, load = after(avoid_errata, family, "s_load_dwordx2 s[4:5], s[4:5], 8")
    assert copy.operands[::-1] == load.operands[:2] and load.operands[1].start == 6


@pytest.mark.parametrize(
    ("arch", "scope", "waits"),
    [
        ("gfx1201", "SYS", ["s_wait_loadcnt", "s_wait_storecnt", "s_wait_kmcnt"]),
        ("gfx1201", "DEV", []),
        ("gfx1250", "SYS", []),
    ],
)
def test_gfx120x_waits_before_a_store_to_the_system(arch, scope, waits):
    """FeatureWaitsBeforeSystemScopeStores."""
    code = after(avoid_errata, arch, f"global_store_b32 v0, v1, s[0:1] scope:SCOPE_{scope}")
    assert names(code) == [*waits, "global_store_b32"]


@pytest.mark.parametrize(
    ("arch", "faulty", "sound", "later_arch"),
    [
        # FeatureCvtFP8VOP1Bug
        ("gfx942", "v_cvt_f32_fp8 v0, v1", "v_cvt_f32_fp8_sdwa v0, v1 src0_sel:BYTE_0", "gfx950"),
        # fixPkF32InvalidOpSel
        (
            "gfx950",
            "v_pk_mul_f32 v[0:1], v[2:3], v[4:5] op_sel:[0,1]",
            "v_pk_mul_f32 v[0:1], v[4:5], v[2:3] op_sel:[1,0]",
            "gfx1250",
        ),
        (
            "gfx950",
            "v_pk_fma_f32 v[0:1], v[2:3], v[4:5], v[0:1] op_sel:[1,1,0]",
            "v_pk_fma_f32 v[0:1], v[2:3], v[4:5], v[0:1] op_sel_hi:[1,0,1]",
            "gfx1250",
        ),
        # FeatureMADIntraFwdBug
        (
            "gfx1101",
            "v_mad_u64_u32 v[0:1], s0, v2, v3, v[0:1]",
            "v_mad_u64_u32 v[0:1], s0, s0, v3, v[4:5]",
            "gfx1151",
        ),
    ],
)
def test_faulty_forms_are_refused(arch, faulty, sound, later_arch):
    with pytest.raises(GemmsmithError, match=f"{arch} gets {faulty.split()[0]} wrong"):
        after(avoid_errata, arch, faulty)
    assert len(after(avoid_errata, arch, sound)) == 1
    assert len(after(avoid_errata, later_arch, faulty)) == 1


@pytest.mark.parametrize(
    ("between", "waits"),
    [("global_load_b32 v2, v1, s[4:5]", 1), ("buffer_load_b32 v2, v1, s[4:7], null offen", 0)],
)
def test_on_gfx12_a_global_access_does_not_settle_a_scalar_register(between, waits):
    """AMDGPUWaitSGPRHazards."""
    code = f"v_mov_b32 v0, s4; v_readfirstlane_b32 s4, v1; {between}; v_mov_b32 v0, s4"
    assert names(after(insert_interlocks, "gfx1201", code)).count("s_wait_alu") == waits
