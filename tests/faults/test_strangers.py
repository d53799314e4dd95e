"""A file from a stranger cannot write outside its folder, run code, or take the machine."""

import json
import os
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

from gemmsmith import api
from gemmsmith.asm import llvm, runaway
from gemmsmith.emu import load_code_object
from gemmsmith.errors import GemmsmithError
from tests.cli.counting import KERNEL, TARGET

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")


class Marker:
    """Unpickling it makes a folder."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def with_argument(**entry):
    Path("launch.json").write_text(json.dumps({"grid": [1], "block": [1], "args": [entry]}))


def test_a_pickle_is_not_opened(folder, command):
    np.save("a.npy", np.array([Marker()]), allow_pickle=True)
    with_argument(file="a.npy")
    for line in ("run count.s --launch launch.json", "matmul k --a a.npy --b a.npy -o d.npy"):
        status, _, said = command(line)
        assert status == 2
        assert "holds object values" in said
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["numpy.py", "x.PTH", "typer.abi3.so"])
def test_a_buffer_is_not_saved_as_a_program(folder, command, name):
    with_argument(bytes=4, save=name)
    assert "could run" in command("run count.s --launch launch.json")[2]
    assert not Path(name).exists()


@posix
def test_a_link_in_a_kernel_folder_is_not_written_through(folder, command):
    Path("mine").write_text("mine")
    Path("k/kernel.s").unlink()
    Path("k/kernel.s").symlink_to("../mine")
    assert command("gemm --arch gfx942 --tile 16x16 --no-check -o k")[0] == 2
    assert Path("mine").read_text() == "mine"


@posix
def test_a_pipe_in_a_kernel_folder_is_not_waited_for(folder, command):
    Path("k/kernel.s").unlink()
    os.mkfifo("k/kernel.s")
    assert command("matmul k --a a.npy --b a.npy -o d.npy")[0] == 0


def test_assembly_cannot_name_a_library_for_the_linker(tmp_path):
    (script := tmp_path / "script").write_text('ASSERT(0, "it was obeyed")')
    section = f'.section .deplibs,"MS",@llvm_dependent_libraries,1\n.asciz "{script.as_posix()}"'
    assert llvm.assemble(KERNEL + section, "gfx942").startswith(b"\x7fELF")


def test_includes_are_found_beside_the_file(folder):
    Path("k/all.inc").write_text(KERNEL)
    Path("k/data").write_text("1234")
    Path("k/top.s").write_text(TARGET + '.include "all.inc"\n.incbin "data"\n')
    assert api.run("k/top.s", "launch.json").completed
    assert api.opt("k/top.s", verify="launch.json").verified


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits another process")
def test_llvm_cannot_fill_the_disk(monkeypatch):
    monkeypatch.setattr(llvm, "LARGEST_OUTPUT", 1 << 20)
    with pytest.raises(GemmsmithError, match="1 MiB of output"):
        llvm.assemble(".data\n.zero 4000000", "gfx942")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits another process")
def test_llvm_cannot_take_all_memory(monkeypatch):
    monkeypatch.setattr(llvm, "MOST_MEMORY", 64 << 20)
    monkeypatch.setattr(runaway, "refuse_runaway", lambda *_: True)
    with pytest.raises(GemmsmithError, match="64 MiB of memory"):
        llvm.assemble(f".rept 100000\n.set {'x' * 2000}, 1\n.endr", "gfx942")


def test_sections_that_all_cover_the_whole_file():
    data, count = bytearray(llvm.assemble(KERNEL, "gfx942")), 1000
    struct.pack_into("<Q", data, 0x28, len(data))
    struct.pack_into("<H", data, 0x3C, count)
    data += count * struct.pack("<IIQQQQIIQQ", 0, 1, 2, 0, 0, 64 * count, 0, 0, 1, 0)
    with pytest.raises(GemmsmithError, match="overlap many times"):
        load_code_object(data)
