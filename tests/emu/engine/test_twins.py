"""Instructions with the same bytes share a compiled step, but nothing that goes by address."""

import pytest

from gemmsmith.emu.reach import coverage
from gemmsmith.errors import GemmsmithError
from tests.support.snippets import build, run


def test_each_twin_reads_its_own_address():
    body = """
        s_getpc_b64 s[4:5]
        s_mov_b32 s6, s4
        s_getpc_b64 s[4:5]
        s_sub_u32 s4, s4, s6
        v_mov_b32 v2, s4
        global_store_dword v1, v2, s[8:9]
    """
    assert set(run(build("gfx942", body), 256).result()) == {8}


def test_a_twin_that_never_ran_is_missed():
    code = build("gfx942", "v_mov_b32 v2, 77\ns_cmp_eq_u32 0, 0\ns_cbranch_scc1 1\nv_mov_b32 v2, 1")
    run(build("gfx942", "v_mov_b32 v2, 1"), 256)
    run(code, 256)
    assert [str(each) for each in coverage(code, [code.kernel()]).missed] == ["v_mov_b32_e32 v2, 1"]


@pytest.mark.parametrize("refused", ["s_add_f32 s4, 1.0, 1.0", "v_add_f64 v[2:3], 1.0, 1.0"])
def test_a_refusal_while_running_names_the_twin_that_met_it(refused):
    def message(body):
        with pytest.raises(GemmsmithError, match="round") as error:
            run(build("gfx1201", body), 256)
        return str(error.value)

    late = f"s_round_mode 5\n{refused}"
    assert message(late) != message(f"{refused}\n{late}")
