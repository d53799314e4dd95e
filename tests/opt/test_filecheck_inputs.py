"""Other tools' FileCheck tests as inputs, and files long enough that LLVM is spared repeats."""

import pytest

from gemmsmith import api
from gemmsmith.errors import GemmsmithError

RUN = "# RUN: %tool --arch gfx1250 %s\n"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("v_made_up_b32 v1, v2", "gfx1250 has no instruction v_made_up_b32"),
        ("v_mov_b32 v[70000], v2", "register index"),
        ("s_getreg_b32 s3, hwreg(26, 0", "expected a comma"),
        ("v_wmma_f32_16x16x32_f16 a[0:7], v[0:7], v[0:7], a[0:7]", "invalid operand"),
    ],
)
def test_a_line_that_is_wrong_on_purpose_is_kept_and_named(line, said):
    text = f"s_nop 0\n{line}\ns_endpgm\n"
    result = api.opt(source=RUN + text)
    assert result.assembly == text
    assert [each.startswith("kernel.s:3:") and said in each for each in result.warnings] == [True]
    for refused in ({"source": RUN + text, "passes": ["waits"]}, {"source": text}):
        with pytest.raises(GemmsmithError, match=r"kernel\.s:[23]:"):
            api.opt(arch="gfx1250", **refused)


def test_true_register_numbers_get_their_banks():
    text = "v_add_f32 v257, v514, v3\ns_endpgm\n"
    assert api.opt(source=RUN + text).assembly == text
    lowered = api.opt(source=RUN + text, passes=["banks"]).assembly.splitlines()
    assert lowered[0].startswith("s_set_vgpr_msb 0x0042")
    assert lowered[1] == "v_add_f32 v[257-256], v[514-512], v3"


def test_a_repeated_line_is_judged_again_once_its_symbol_has_changed():
    line = "ds_read_b32 v1, v2 offset:far\n"
    with pytest.raises(GemmsmithError, match=r"kernel\.s:6103:"):
        api.opt(source=f".set far, 4\n{line * 6100}.set far, 70000\n{line}", arch="gfx942")


def test_repeated_lines_still_put_a_label_out_of_reach():
    text = "s_branch far\n" + "v_add3_u32 v1, v2, v3, v4\n" * 16400 + "far:\ns_endpgm\n"
    assert "does not reach" in api.opt(source=text, arch="gfx942").warnings[0]
