"""`matmul` keeps the last kernels loaded, which must change nothing but its speed."""

import re
from dataclasses import replace

import numpy as np

from gemmsmith import api
from gemmsmith.asm import llvm
from tests.support.gemms import kernel, matmul, whole


def test_a_kernel_is_assembled_once_and_an_edited_one_anew(monkeypatch):
    built, a, b = kernel(), whole(20, 70), whole(70, 9)
    edited = replace(built, assembly=re.sub(r"s_waitcnt vmcnt\(\d+\)", "s_nop 0", built.assembly))
    first = matmul(built, a, b).d
    with monkeypatch.context() as patch:
        patch.setattr(llvm, "assemble", None)
        assert np.array_equal(matmul(built, -a, b).d, -first)
    findings = api.matmul(edited, a, b).findings
    assert "wait" in {each.kind for each in findings}
    assert api.matmul(edited, a, b).findings == findings
