"""Round trips and passes on real kernels: our own, clang's and Triton's."""

import os
import re
from pathlib import Path

import pytest

from gemmsmith import api
from gemmsmith.api._opt import list_passes
from gemmsmith.artifacts.load import load_assembly
from gemmsmith.asm import llvm
from gemmsmith.files import read_text
from gemmsmith.launch.call import Call
from gemmsmith.verify import cases
from gemmsmith.verify.samples import operands_for
from tests.support.catalogue import CATALOGUE

TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
SWEEP = pytest.mark.sweep
_QUICK = ("gfx950/opencl/gemm-f16-64", "gfx1100/opencl/softmax", "gfx1201/opencl/calls")
_FOLDER = os.environ.get("GEMMSMITH_OUTSIDE_ASSEMBLY")
_WAIT = re.compile(r"^\s*s_wait(cnt\w*|_\w+cnt|_alu)\b.*\n", re.MULTILINE)


def keeps_results(source, arch, launch, *, each_pass=False):
    printed = api.opt(source=source)
    assert llvm.assemble(printed.assembly, arch) == llvm.assemble(source, arch)
    assert printed.warnings == []
    # -O would drop the changes that gain nothing, and those must be right too.
    lists = [list(list_passes()), *([name] for name in list_passes() if each_pass)]
    for options in [{"passes": each} for each in lists] + [{"optimise": True}] * each_pass:
        result = api.opt(source=source, **options)
        if result.assembly != printed.assembly:
            assert api.opt(source=source, verify=launch, **options).findings == [], options


def own_kernel(arch, layout="TN"):
    kernel = api.gemm(arch, "f16", layout, tile="64x64", split_k=1, check=False).kernel
    case = cases.cases(kernel.record, brief=True)[0]
    return kernel, case, Call(kernel.record, operands_for(kernel.record, case)).launch()


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
@pytest.mark.sweep
def test_our_kernel_under_the_usual_passes(arch):
    kernel, _, launch = own_kernel(arch)
    keeps_results(kernel.assembly, arch, launch)


@SWEEP
@pytest.mark.parametrize("arch", TARGETS[1::2])
def test_our_kernel_under_each_pass(arch):
    kernel, _, launch = own_kernel(arch, "NT")
    keeps_results(kernel.assembly, arch, launch, each_pass=True)


@pytest.mark.parametrize(
    "arch", [each if each == "gfx950" else pytest.param(each, marks=SWEEP) for each in TARGETS]
)
def test_our_kernel_is_mended_when_its_waits_are_stripped(arch):
    kernel, case, _ = own_kernel(arch)
    stripped = _WAIT.sub("", kernel.assembly)
    found = cases.run_case(load_assembly(stripped), kernel.record, case)
    assert "wait" in {finding.kind for finding in found}
    mended = api.opt(source=stripped, passes=["waits"])
    assert any("cannot know which LDS accesses" in warning for warning in mended.warnings)
    assert cases.run_case(load_assembly(mended.assembly), kernel.record, case) == []


@pytest.mark.parametrize(
    "name", [*_QUICK, *(pytest.param(name, marks=SWEEP) for name in list(CATALOGUE)[3::31])]
)
def test_compiled_kernel_under_the_usual_passes(name):
    case = CATALOGUE[name].build()
    keeps_results(case.assembly, case.arch, case.launch())


@SWEEP
@pytest.mark.parametrize("arch", TARGETS[::2])
def test_compiled_kernel_under_each_pass_and_stripped(arch):
    case = CATALOGUE[f"{arch}/triton/gemm-i8-TT-64x64x64"].build()
    keeps_results(case.assembly, arch, case.launch(), each_pass=True)
    result = case.run(api.opt(source=_WAIT.sub("", case.assembly), passes=["waits"]).assembly)
    assert (result.findings, result.mismatch) == ([], "")


@SWEEP
@pytest.mark.parametrize("path", sorted(Path(_FOLDER).rglob("*.s")) if _FOLDER else [], ids=str)
def test_a_round_trip_of_any_file_in_a_folder(path):
    result = api.opt(path)
    original = llvm.assemble(read_text(path, 1 << 30), result.arch)
    assert llvm.assemble(result.assembly, result.arch) == original
