"""What `gemm` and `check` call checked has run."""

import re

import pytest

from gemmsmith import api
from gemmsmith.artifacts.load import load_assembly
from gemmsmith.verify.cases import check_paths
from tests.support.gemms import kernel


def broken(built, after, fault):
    """With `fault` in place of the instruction that follows the last match of `after`."""
    *_, match = re.finditer(rf"({after}.*\n)(.*\n)", built.assembly)
    return built.assembly[: match.end(1)] + f"    {fault}\n" + built.assembly[match.end() :]


def findings_of(built, assembly, **options):
    return check_paths(load_assembly(assembly), built.record, **options).findings


@pytest.mark.sweep
def test_every_activation_runs_even_briefly():
    built = kernel(tile="16x16", activation="runtime")
    (finding,) = findings_of(built, broken(built, r"// .*0\.044715 \+ 1", "s_endpgm"), brief=True)
    assert finding.kind == "mismatch" and "activation gelu" in finding.message


def test_the_division_for_millions_of_tiles_runs():
    built = kernel(tile="16x16")
    (finding,) = findings_of(built, broken(built, "s_mul_hi_u32.*\n.*s_mul_i32", "s_trap 2"))
    assert finding.kind == "deadlock"


def test_code_that_no_call_can_reach_is_counted():
    built = kernel(tile="16x16")
    dead = "s_cmp_eq_u32 0, 0\ns_cbranch_scc1 .Lend\ns_mov_b32 s0, 77\n.Lend: s_endpgm"
    assembly = dead.join(built.assembly.rsplit("s_endpgm", 1))
    code = load_assembly(assembly)
    checked = check_paths(code, built.record, brief=True)
    assert (checked.findings, checked.coverage.unreached) == ([], 1)


KINDS = [
    {"arch": "gfx942", "tile": None},
    {"arch": "gfx1201", "kind": "f16", "layout": "NT", "tile": "64x64x32"},
    {"arch": "gfx1250", "tile": "64x64x64"},
    {"arch": "gfx942", "kind": "fp8", "stream_k": True, "bias": "m"},
    {"arch": "gfx942", "abi": "tensile", "bias": "m", "activation": "runtime"},
    {"arch": "gfx90a", "kind": "f32", "split_k": 4},
    {"arch": "gfx950", "split_k": 2, "reduction": "workspace"},
    {"arch": "gfx942", "sparse": True},
    {"arch": "gfx1030", "kind": "f16", "batching": "grouped"},
    {"arch": "gfx942", "einsum": "abk,kc->abc"},
]


@pytest.mark.sweep
@pytest.mark.parametrize("options", KINDS, ids=lambda options: "-".join(map(str, options.values())))
def test_check_runs_every_instruction_with_some_lane_on(options):
    result = api.check(kernel(**options))
    assert (result.findings, result.notes) == ([], ())
