import json

import numpy as np
import pytest

from tests.cli.counting import KERNEL, TARGET
from tests.support.gemms import kernel


@pytest.fixture
def folder(command, tmp_path, monkeypatch):
    """The current folder, with the inputs of every command."""
    work = tmp_path / "work"
    kernel(tile="16x16", amax=True).save(work / "k")
    monkeypatch.chdir(work)
    (work / "count.s").write_text(TARGET + KERNEL)
    np.save(work / "a.npy", np.ones((8, 8), np.float32))
    args = [{"bytes": 1024, "save": "out/d.bin"}, {"bytes": 2048, "save": "out/e.bin"}]
    (work / "launch.json").write_text(json.dumps({"grid": [2], "block": [128], "args": args}))
    return work
