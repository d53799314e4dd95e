"""AMD's hand-written kernels give NumPy's result, with only the findings that are listed.

The lists are findings.md and aiter-layers.md. GEMMSMITH_AITER names a checkout of ROCm/aiter.
These tests skip without it.
"""

import re

import pytest

from gemmsmith import emu
from tests.support import aiter_attention, aiter_cases, aiter_decoding, aiter_moe
from tests.support.aiter_launch import Problem, hsa_folder, kernels, pack

pytestmark = pytest.mark.sweep

KNOWN_FINDINGS = {
    r"gfx942/i8gemm/.*112x256": {"lds-race"},
    r"gfx950/f4gemm/.*_(160|192|224)x256": {"lds-race"},
    r"gfx1250/f4gemm/.*noscale": {"bounds", "wait"},
    r"gfx1250/": {"wait"},
}

LAYERS = aiter_moe.CASES | aiter_attention.CASES | aiter_decoding.CASES
FINDINGS_IN_LAYERS = {
    r"mla_v4": "hazard lds-race wait",
    r"MXfp4|blockscale|noquantBf16|2stages|fmha_fwd_mxfp8|gfx1250/fmha_v3_bwd": "lds-race wait",
    r"topksoftmax|fmha_v3_fwd": "hazard",
    r"gfx950/fmha_v4_fwd": "hazard lds-race",
    r"fmha_fwd_bf16/": "bounds lds-race wait",
    r"fmha_fwd_bf16_varlen": "bounds hazard wait",
    r"/pa/": "wait",
    r"gfx1250/(pa|mla)": "hazard wait",
    r"/mla/": "lds-race",
}
needs_aiter = pytest.mark.skipif(not hsa_folder(), reason="needs a checkout of ROCm/aiter")


def named(pattern):
    return [pytest.param(each, id=each.name) for each in kernels() if re.search(pattern, each.name)]


@pytest.mark.parametrize("kernel", named(""))
def test_gemm(kernel):
    known = next(
        (kinds for name, kinds in KNOWN_FINDINGS.items() if re.match(name, kernel.name)), set()
    )
    for problem in aiter_cases.problems(kernel):
        case = aiter_cases.case(kernel, problem)
        result = case.run()
        assert {finding.kind for finding in result.findings} == known, result.findings
        if "lds-race" in known:  # the checker's order of waves lets the race spoil the result
            result = case.run(check=False)
        assert result.mismatch == ""


@pytest.mark.parametrize("kernel", named("noBpreShuffle"))
def test_the_unshuffled_fp4_kernel_writes_past_a_ragged_m(kernel):
    findings = pack(kernel, Problem(275, 256, 512)).run().findings
    assert {each.kind for each in findings if "writes" in each.message} == {"bounds"}


@pytest.mark.parametrize("kernel", named("gfx950/bf16gemm/.*256x256$"))
def test_the_last_workgroup_of_a_large_launch_runs_alone(kernel):
    case = pack(kernel, Problem(16384, 16384, 256))
    launch = case.launch()
    outcome = emu.run(case.code(), launch, workgroups=[(63, 63, 0)])
    assert (outcome.completed, outcome.findings) == (True, [])
    assert outcome.traffic[launch.args[0].value].written == 256 * 256 * 2


@needs_aiter
@pytest.mark.parametrize("name", LAYERS)
def test_moe_and_attention(name):
    """Several have races that only their waves' even pace hides."""
    known = next((v for key, v in FINDINGS_IN_LAYERS.items() if re.search(key, name)), "")
    result = LAYERS[name](name).run(lockstep=True)
    assert result.mismatch == ""
    assert {finding.kind for finding in result.findings} == set(known.split()), result.findings


@needs_aiter
def test_every_family_of_every_target_has_a_case():
    folder = hsa_folder()
    families = {path.relative_to(folder).parts[:2] for path in folder.glob("*/*/**/*.co")}
    names = [*LAYERS, *(each.name for each in kernels())]
    assert {tuple(name.split("/")[:2]) for name in names} == families
