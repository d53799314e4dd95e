"""`gemm`, `matmul`, `check` and `targets`, as a user calls them."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support.gemms import BF16, kernel, normal, rounded, whole


@pytest.fixture
def folder(tmp_path):
    kernel().save(tmp_path / "k")
    np.save(tmp_path / "a.npy", whole(5, 7))
    np.save(tmp_path / "b.npy", whole(7, 3))
    return tmp_path / "k"


@pytest.mark.parametrize("arch", ["gfx942", pytest.param("GFX1250", marks=pytest.mark.sweep)])
def test_write_a_kernel_and_multiply_with_it(command, arch):
    status, out, _ = command(
        f"gemm --arch {arch} --type bf16 --layout tn --size 4096x4096x4096 -o k"
    )
    assert status == 0
    assert "Checked on the emulator" in out
    assert "has not run on a GPU" in out
    a, b = normal(259, 131), normal(131, 77)
    np.save("a.npy", a)
    np.save("b.npy", np.asfortranarray(b))
    status, out, _ = command("matmul k --a a.npy --b b.npy -o d.npy --json")
    assert (status, json.loads(out)["findings"]) == (0, [])
    d = np.load("d.npy")
    assert d.dtype == np.float32
    assert np.allclose(d, rounded(a, BF16) @ rounded(b, BF16), rtol=2**-8, atol=1e-4)


def test_a_fused_kernel_from_the_command_line(command, tmp_path, folder):
    (tmp_path / "mine.py").write_text('def twice(x, shift: "value"):\n    return 2 * x + shift\n')
    line = "gemm --arch mi300x --size 8x8x8 --out-type f32 --bias --activation ReLU --set amax=true"
    assert command(f"{line} --epilogue mine.py:twice --split-k 2 --no-check -o f")[0] == 0
    np.save("bias.npy", whole(5))
    line = (
        "matmul f --a a.npy --b b.npy --bias bias.npy --input shift=-1 --save amax=top.npy -o d.npy"
    )
    assert command(line)[0] == 0
    expected = 2 * np.maximum(whole(5, 7) @ whole(7, 3) + whole(5)[:, None], 0) - 1
    assert np.array_equal(np.load("d.npy"), expected)
    assert np.load("top.npy") == expected.max()


ONE = "import numpy as np\nfrom os.path import join\ndef f(x):\n    print('traced')\n    return x\n"


def test_a_file_with_one_function_needs_no_name_and_cannot_spoil_the_json(command, tmp_path):
    (tmp_path / "one.py").write_text(ONE)
    status, out, err = command("gemm --arch gfx942 --tile 16x16 --epilogue one.py -o k --json")
    assert (status, json.loads(out)["kernel"]["plan"]["applies"], err) == (0, "f", "traced\n")


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (ONE, ":g", "no function g. Give mine.py:NAME, one of: f."),
        (ONE + "def g(x): ...", "", "several functions. Give mine.py:NAME, one of: f, g."),
        ("", "", "defines no function."),
        (ONE + "raise SystemExit(0)", ":f", "cannot run mine.py:6: SystemExit"),
        ("def f(x):\n    y = x + 1\n    return y.sum()", "", "mine.py:3: an epilogue sees one"),
    ],
)
def test_a_fault_in_an_epilogues_file_is_placed(command, tmp_path, text, name, message):
    (tmp_path / "mine.py").write_text(text)
    status, _, err = command(f"gemm --arch gfx942 --epilogue mine.py{name} -o k")
    assert status == 2
    assert message in err


@pytest.mark.parametrize(
    ("options", "last"), [({}, "L"), ({"split_k": 2, "reduction": "workspace"}, "L/finish")]
)
def test_a_saved_launch_repeats_the_call(command, tmp_path, folder, options, last):
    kernel(**options).save(folder)
    assert command("matmul k --a a.npy --b b.npy --alpha 2 -o d.npy --save-launch L")[0] == 0
    assert command("check k/kernel.s --launch L/launch.json")[0] == 0
    assert command(f"run k/kernel.co --launch {last}/launch.json")[0] == 0
    repeated = np.fromfile(tmp_path / last / "d.out.bin", BF16).reshape(3, 5).T
    assert np.array_equal(repeated.astype(np.float32), np.load("d.npy"))


def test_check_reports_an_edited_kernel_with_status_1(command, folder):
    assert command("check k")[0] == 0
    source = folder / "kernel.s"
    fallback, entry, code = source.read_text().partition("_preloaded:")
    source.write_text(fallback + entry + code.replace("s_waitcnt lgkmcnt(0)", "", 1))
    status, out, _ = command("check k --json")
    first = json.loads(out)["findings"][0]
    assert (status, first["kind"], set(first)) == (
        1,
        "wait",
        {"kind", "message", "address", "line"},
    )
    assert f"kernel.s:{first['line']}: wait: " in command("check k")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gemm --arch gfx9420 -o k", "Did you mean gfx942?"),
        ("gemm --arch gfx942 --tile 512x512 -o k", "The nearest that works is"),
        ("gemm --arch gfx942 --set mac -o k", "NAME=VALUE"),
        ("gemm --arch gfx942 --epilogue none.py:f -o k", "there is no file none.py"),
        ("gemm --arch gfx942 --size 1x1x1 --no-check -o a.npy", "cannot write"),
        ("matmul k --a a.npy --b a.npy -o d.npy", "Transpose B."),
        ("matmul k --a a.npy --b k/kernel.s -o d.npy", "is not a .npy file"),
        ("matmul k --a a.npy --b missing.npy -o d.npy", "cannot read missing.npy"),
        ("matmul k --a a.npy --b b.npy --lda 6 -o d.npy", "Use 7 to"),
        ("matmul k --a a.npy --b b.npy --beta 1 -o d.npy", "there is no C"),
        ("matmul k --a a.npy --b b.npy --save amax=x.npy -o d.npy", "unknown output"),
        ("matmul . --a a.npy --b b.npy -o d.npy", "not a kernel folder"),
        ("check k --arch gfx950", "is written for gfx942"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(command, tmp_path, folder, line, message):
    (tmp_path / "d.npy").write_bytes(b"earlier")

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert files() == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade gemmsmith"),
        ('"threads"', '"thread"', "is damaged"),
        ('"bf16"', '"bf17"', "is damaged: unknown type"),
        ('"c", "shape": "mn"', '"c", "shape": "n"', "must read a matrix c"),
        ('"name": "ldb"', '"name": "ldx"', "is damaged"),
        ('["mul", 0, 1]', '["mul", 0, 7]', "is damaged"),
        ("}", "", "is damaged"),
    ],
)
def test_a_damaged_record(command, folder, old, new, message):
    path = folder / "kernel.json"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    status, _, err = command("matmul k --a a.npy --b b.npy -o d.npy")
    assert status == 2
    assert message in err


def test_a_cut_code_object(command, folder):
    shutil.copy(folder / "kernel.co", "whole.co")
    (folder / "kernel.co").write_bytes((folder / "kernel.co").read_bytes()[:900])
    status, _, err = command("matmul k --a a.npy --b b.npy -o d.npy")
    assert status == 2
    assert "kernel.co" in err


def test_targets(command):
    listed = {each["name"]: each for each in json.loads(command("targets --json")[1])["targets"]}
    assert len(listed) == 26
    assert "mi300x" in listed["gfx942"]["devices"]
    assert "mxfp4" in listed["gfx950"]["matrix_types"]
    assert "gfx1100" in command("targets RX7900XTX")[1]


@pytest.mark.sweep
def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    program = "from gemmsmith.cli import main; main()"
    line = ["gemm", "--arch", "gfx942", "--tile", "16x16", "--no-check", "-o", tmp_path / "核"]
    western = os.environ | {"PYTHONIOENCODING": "cp1252"}
    out = subprocess.check_output([sys.executable, "-c", program, *line], env=western)
    assert rb"\u6838" in out


@pytest.mark.parametrize(
    "line", ["gemm --arch gfx942", "tune --device mi300x 8x8x8", "build a.yaml"]
)
def test_a_setting_in_two_spellings(command, line):
    status, _, said = command(f"{line} --set mac=fma --set MAC=dot2 -o out")
    assert (status, said) == (2, "error: mac is given as both dot2 and fma. Keep one.\n")
