"""A launch draft takes what Triton's cache says of the kernel."""

import json

import pytest

from gemmsmith import emu
from gemmsmith.api.unfamiliar import doubts, draft
from gemmsmith.artifacts.load import load_kernel
from tests.support.snippets import code_object

POINTERS = [f"{{.offset: {at}, .size: 8, .value_kind: global_buffer}}" for at in (0, 8, 16)]
METADATA = {
    **{"name": "test", "num_warps": 2, "shared": 2048},
    **{"global_scratch_size": 0, "profile_scratch_size": 0},
    "target": {"backend": "hip", "arch": "gfx942", "warp_size": 64},
}


def beside(folder, name, text):
    data = code_object("gfx942", "", metadata=f".args: [{', '.join(POINTERS)}]")
    (folder / "k.hsaco").write_bytes(data)
    (folder / name).write_text(text)
    return load_kernel(folder / "k.hsaco")


@pytest.mark.parametrize("name", ["k.json", "test.json"])
def test_block_and_lds_are_filled_in_and_held_against_a_launch(tmp_path, name):
    code = beside(tmp_path, name, json.dumps(METADATA))
    drafted = json.loads(draft(code, code.kernel()))
    assert (drafted["block"], drafted["lds"], len(drafted["args"])) == ([128, 1, 1], 2048, 1)
    for lds, count in ((2048, 0), (0, 1)):
        notes = doubts(code, emu.Launch((1, 1, 1), (128, 1, 1), lds=lds), has_findings=True)
        assert sum("a block of 128 and 2,048 bytes of LDS" in each for each in notes) == count


@pytest.mark.parametrize(
    "text", [json.dumps(METADATA | {"name": "other"}), '{"grid": [1]}', "[1]", "{"]
)
def test_any_other_file_of_that_name_is_passed_over(tmp_path, text):
    code = beside(tmp_path, "k.json", text)
    assert json.loads(draft(code, code.kernel()))["block"] == ["?", 1, 1]
