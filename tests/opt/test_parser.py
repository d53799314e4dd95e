"""Parsing and printing: the same bytes come back, and bad input gets a message with its place."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmsmith import api
from gemmsmith.asm import llvm
from gemmsmith.asm.expressions import Symbols
from gemmsmith.asm.parser import parse
from gemmsmith.errors import GemmsmithError
from gemmsmith.ir.registers import File, Reg

SAMPLE = Path(__file__).with_name("by_hand.s")


def instructions(source, arch="gfx942"):
    return [
        each for program in parse(source, arch=arch).programs for each in program.instructions()
    ]


def registers(instruction):
    return [each[:3] for each in instruction.operands if isinstance(each, Reg)]


@pytest.mark.parametrize(
    ("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-16")]
)
def test_a_round_trip_assembles_to_the_same_bytes(tmp_path, ending, encoding):
    path = tmp_path / "kernel.s"
    path.write_bytes(SAMPLE.read_text().replace("\n", ending).encode(encoding))
    result = api.opt(path)
    assert llvm.assemble(result.assembly, "gfx942") == llvm.assemble(SAMPLE.read_text(), "gfx942")
    assert result.warnings == []
    assert api.opt(source=result.assembly).assembly == result.assembly


def test_names_comments_and_unknown_keys_survive():
    text = api.opt(SAMPLE).assembly
    for kept in ("v[sum+1]", "in the middle", "over two lines", "custom.config:", "// lanes"):
        assert kept in text


def test_instructions_written_from_their_values_give_the_same_bytes():
    listing = parse(SAMPLE.read_text())
    for block in (block for program in listing.programs for block in program.blocks):
        block.instructions = [each.changed() for each in block.instructions]
    assert llvm.assemble(listing.text(), "gfx942") == llvm.assemble(SAMPLE.read_text(), "gfx942")


def test_a_symbol_has_the_value_that_it_had_at_its_use():
    source = """
        .set b, a+2
        .set a, 4
        v_mov_b32 v[a], v[b]
        .set a, UNDEF
        a = 9
        v_mov_b32 v[a], v[b]
    """
    assert [registers(each) for each in instructions(source)] == [
        [(File.VGPR, 4, 1), (File.VGPR, 6, 1)],
        [(File.VGPR, 9, 1), (File.VGPR, 6, 1)],
    ]


_EXPRESSIONS = st.recursive(
    st.integers(0, 70).map(str) | st.sampled_from(["0x1f", "017", "0b101", "'a'"]),
    lambda inner: st.one_of(
        st.tuples(st.sampled_from("-~!"), inner).map("".join),
        inner.map("({})".format),
        st.tuples(
            inner,
            st.sampled_from(["+", "-", "*", "&", "|", "^", "==", "<", ">=", "&&", "||"]),
            inner,
        ).map(" ".join),
        st.tuples(inner, st.sampled_from(["/ 7", "% 5", "<< 3", ">> 2"])).map(" ".join),
    ),
)


@pytest.mark.sweep
@given(st.lists(_EXPRESSIONS, min_size=20, max_size=20))
def test_expressions_have_the_values_that_llvm_gives_them(expressions):
    checks = (
        f'.if ({x}) != ({Symbols().evaluate(x)})\n.error "{x}"\n.endif\n' for x in expressions
    )
    assert llvm.diagnose("".join(checks), "gfx942", wave64=False, name="checks.s") == []


def test_registers_resolve_through_banks_across_branches():
    source = """
        s_set_vgpr_msb 0x82
        s_cbranch_scc1 join
        s_set_vgpr_msb 0x86
        join:
        ds_load_b128 v[254:257], v1
        v_add_nc_u32 v0, v1, v2
    """
    *_, load, add = instructions(source, "gfx1250")
    assert registers(load) == [(File.VGPR, 766, 4), (File.VGPR, 513, 1)]
    assert not load.doubt
    assert "depend on the path" in add.doubt


def test_a_declared_count_is_raised_if_the_code_needs_more():
    result = api.opt(source=SAMPLE.read_text().replace("SPIN 3, v9", "SPIN 3, v40"))
    assert "declared 16 vector registers and needs 41" in result.warnings[0]
    for raised in (".amdhsa_next_free_vgpr 48", ".amdhsa_accum_offset 44", ".vgpr_count: 48"):
        assert raised in result.assembly


def test_includes_are_found_beside_the_file(tmp_path):
    (tmp_path / "names.inc").write_text(".set r, 5\n")
    (tmp_path / "k.s").write_text('.include "names.inc"\nv_mov_b32 v[r], 0\n')
    assert api.opt(tmp_path / "k.s", arch="gfx942").assembly == ".set r, 5\nv_mov_b32 v[r], 0\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("v_mov_b32 v[nowhere], 0", r"2:13: nowhere has no value"),
        ("v_mov_b32 v[3:1], 0", r"2:11: v\[3:1\] is not a run"),
        ("v_mov_b32 v300, 0", r"2:11: .* from 0 to 255"),
        ("v_mov_b32 v[1, 0", r"2:\d+: "),
        ("  v_add_f32 v0, v1", r"2:3: too few operands"),
        ("v_mvo_b32 v0, 0", r"2:1: gfx942 has no instruction v_mvo_b32"),
        ("s_mov_b32 s0, 1 /* open", r"2:17: this comment is never closed"),
        (".if 1", r"2:1: this condition is never closed"),
        (".endif", r"2:1: .endif follows no .if"),
        (".macro m", r"2:1: this is never closed"),
        (".rept 1/0\n.endr", r"2:7: division by zero"),
        ("?", r"2:1: expected an instruction"),
        (".amdhsa_kernel k", r"2:1: this is never closed"),
        (".amdgpu_metadata\na: [\n.end_amdgpu_metadata", r"3:\d+: bad metadata"),
    ],
)
def test_a_syntax_error_gives_its_place_and_its_line(line, message):
    with pytest.raises(GemmsmithError, match=rf"kernel\.s:{message}") as caught:
        api.opt(source=f"s_nop 0\n{line}\n", arch="gfx942")
    assert str(caught.value).splitlines()[-1].strip() in line


@pytest.mark.parametrize(
    "source",
    [
        ".macro m\nm\n.endm\nm",
        ".rept 1000000000\ns_nop 0\n.endr",
        ".rept 1000\n.rept 1000\n.rept 1000\ns_nop 0\n.endr\n.endr\n.endr",
        ".macro m x\nm \\x\\x\\x\\x\\x\\x\\x\\x\n.endm\nm a",
        ".macro m0\ns_nop 0\n.endm\n"
        + "".join(f".macro m{n + 1}\n" + f"m{n}\n" * 10 + ".endm\n" for n in range(12))
        + "m12",
        ".fill 1 << 40",
        "s_nop " + "1+" * 20_000,
        "v_mov_b32 v[" + "(" * 500 + "1" + ")" * 500 + "], 0",
    ],
    ids=range(8),
)
def test_runaway_input_meets_a_stated_limit(source):
    with pytest.raises(GemmsmithError, match="limit of"):
        parse(source, arch="gfx942")


@given(st.lists(st.sampled_from(SAMPLE.read_text().split("\n")), max_size=12), st.integers(0, 60))
def test_any_scrap_of_assembly_parses_or_is_refused(lines, cut):
    try:
        listing = parse("\n".join(line[:cut] for line in lines), arch="gfx942")
    except GemmsmithError as error:
        assert str(error)
    else:
        assert parse(listing.text(), arch="gfx942").text() == listing.text() or not lines
