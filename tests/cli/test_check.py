"""`gemmsmith check`, as it meets a compiler's kernel that comes with no launch file."""

import json
import subprocess

import pytest

from gemmsmith import api, emu
from gemmsmith.asm import llvm
from gemmsmith.errors import GemmsmithError
from tests.support import snippets

SOURCE = """\
extern "C" __attribute__((global)) void swap(float *out, int laps) {
  __attribute__((shared)) float tile[128];
  int x = __builtin_amdgcn_workitem_id_x();
  for (int lap = 0; lap < laps; lap++) {
    tile[x] = lap;
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"), __builtin_amdgcn_s_barrier();
    out[x] += tile[x ^ 64];
  }
}
"""
OUT, LAPS = emu.Argument(emu.Buffer(512)), emu.Argument((2).to_bytes(4, "little"))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    (folder / "swap.hip").write_text(SOURCE)
    flags = "--offload-arch=gfx942 --offload-device-only -nogpulib -nogpuinc -O1 -S -g swap.hip"
    subprocess.run([*llvm.tool("clang"), *flags.split(), "-o", "swap.s"], cwd=folder, check=True)
    (folder / "swap.co").write_bytes(llvm.assemble((folder / "swap.s").read_text(), "gfx942"))
    return folder


def checked(path, *arguments):
    return api.check(path, emu.Launch((1, 1, 1), (128, 1, 1), arguments))


def draft_for(path):
    return api.check(path).draft


@pytest.mark.parametrize(("file", "place"), [("swap.s", "(line "), ("swap.co", "(at 0x")])
def test_a_race_names_its_source_lines_and_its_direction(compiled, file, place):
    result = checked(compiled / file, OUT, LAPS)
    (finding,) = result.findings
    before, _, after = finding.message.partition(" while ")
    assert place in before and "from swap.hip:5)" in before and "from swap.hip:7)" in after
    assert "Put a barrier on the way from that read to this write" in after
    assert result.notes == ()


def test_merged_code_is_near_the_line_before_and_a_path_is_cut_to_its_name(tmp_path):
    body = """
        .file 1 "C:\\\\their\\\\k\x1b.cl"
        .loc 1 7 0
        ds_read_b32 v2, v1
        .loc 1 0 0
        v_mov_b32 v3, v2
    """
    (tmp_path / "k.s").write_text(snippets.source("gfx942", body, group_segment_fixed_size=512))
    (wait,) = (each for each in checked(tmp_path / "k.s").findings if each.kind == "wait")
    assert "near k.cl:7) reads v2" in wait.message and "from k.cl:7) is known" in wait.message


def test_a_draft_runs_once_it_is_filled_in(compiled, tmp_path):
    draft, launch = draft_for(compiled / "swap.co"), tmp_path / "launch.json"
    assert json.loads(draft)["args"] == [{"offset": 0, "bytes": "?"}, {"offset": 8, "i32": "?"}]
    for value in (1, 128, 508, 1):
        launch.write_text(draft)
        with pytest.raises(GemmsmithError, match=r'is "\?": replace it'):
            api.check(compiled / "swap.co", launch)
        draft = draft.replace('"?"', str(value), 1)
    launch.write_text(draft.replace('"offset": 0', '"name": "out"'))
    assert "of out, which has 508" in api.check(compiled / "swap.co", launch).findings[0].message


def test_a_draft_keeps_names_and_types_and_asks_for_dynamic_lds(tmp_path):
    listed = [
        "{.name: alpha, .offset: 0, .size: 4, .value_kind: by_value, .type_name: float}",
        "{.name: pad, .offset: 4, .size: 4, .value_kind: by_value}",
        "{.offset: 8, .size: 12, .value_kind: by_value}",
        "{.offset: 20, .size: 4, .value_kind: hidden_block_count_x}",
    ]
    metadata = f".reqd_workgroup_size: [64, 2, 1], .args: [{', '.join(listed)}]"
    (tmp_path / "k.s").write_text(
        snippets.source("gfx942", "ds_write_b32 v1, v0", metadata=metadata)
    )
    assert json.loads(draft_for(tmp_path / "k.s")) == {
        **{"kernel": "test", "grid": ["?", 1, 1], "block": [64, 2, 1], "lds": "?"},
        "args": [{"name": "alpha", "offset": 0, "f32": "?"}, {"offset": 8, "hex": "? (12 bytes)"}],
    }


def test_a_launch_that_skips_the_loop_gets_no_clean_bill(compiled):
    result = checked(compiled / "swap.co", OUT)
    left_out, unreached = result.notes
    assert result.findings == [] and "more values, from offset 8" in left_out
    assert "never reached 4 of the memory instructions" in unreached


def test_a_number_in_place_of_a_pointer_is_noted(compiled):
    assert "takes a pointer at offset 0" in checked(compiled / "swap.co", LAPS).notes[0]


def test_with_no_launch_every_path_is_checked_and_the_rest_is_named(compiled, tmp_path):
    result = api.check(compiled / "swap.co")
    assert (result.findings, result.checked, len(result.kernels)) == ([], [], 1)
    assert "races, bounds" in result.notes[-1]
    text = (compiled / "swap.s").read_text().replace("s_waitcnt lgkmcnt(0)", "", 1)
    (tmp_path / "k.s").write_text(text)
    assert {each.kind for each in api.check(tmp_path / "k.s").findings} == {"wait"}
    with pytest.raises(GemmsmithError, match="with no launch nothing runs"):
        api.check(compiled / "swap.co", seed=1)


def test_each_kernel_of_a_file_is_checked_or_the_one_that_is_named(tmp_path):
    good = snippets.source("gfx942", "", bare=True).partition(".amdgpu_metadata")[0]
    bad = good.replace("test", "bad").replace("s_endpgm", "s_setpc_b64 s[8:9]")
    (tmp_path / "k.s").write_text(good + bad)
    result = api.check(tmp_path / "k.s")
    (finding,) = result.findings
    assert (finding.kind, sorted(result.kernels), result.draft) == (
        "unchecked",
        ["bad", "test"],
        None,
    )
    assert "through bad" in finding.message
    assert api.check(tmp_path / "k.s", name="test").findings == []
