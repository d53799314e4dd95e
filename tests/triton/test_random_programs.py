"""Seeded random Triton programs give NumPy's result on each family, and the checker finds nothing.

A program takes a ragged tile through some steps. Values stay small whole numbers, which every type
holds exactly.
"""

import random
import runpy

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from gemmsmith.triton import emulate  # noqa: E402

TARGETS = ("gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
PROGRAMS = 20
TYPES = ("int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")
# Triton's code for int32 tiles x and y, a type T and a side N; and the same in NumPy.
STEPS = {
    "x.to(T) * y.to(T) - x.to(T)": lambda x, y: x * y - x,
    "tl.where(x.to(T) > y.to(T), x, -y)": lambda x, y: np.where(x > y, x, -y),
    "tl.maximum(x.to(T), y.to(T))": np.maximum,
    "x // (y + 1)": lambda x, y: x // (y + 1),
    "x << y ^ y": lambda x, y: x << y ^ y,
    "x + tl.sum(x, 0)[None, :]": lambda x, y: x + x.sum(0),
    "x + tl.min((x + y).to(T), 1)[:, None]": lambda x, y: x + (x + y).min(1, keepdims=True),
    "x + tl.argmax(x, 1)[:, None]": lambda x, y: x + x.argmax(1, keepdims=True),
    "tl.cumsum(x, 0)": lambda x, y: x.cumsum(0),
    "tl.cumsum(x, 1, reverse=True)": lambda x, y: x[:, ::-1].cumsum(1)[:, ::-1],
    "tl.trans(x.to(T)) + y.to(T)": lambda x, y: x.T + y,
    "tl.flip(x, 1)": lambda x, y: x[:, ::-1],
    "tl.gather(x.to(T), y, 0)": lambda x, y: np.take_along_axis(x, y, 0),
    "tl.dot(x.to(tl.float16), tl.trans(y).to(tl.float16))": lambda x, y: x @ y.T,
    "tl.dot(x.to(tl.int8), y.to(tl.int8))": lambda x, y: x @ y,
    "x + tl.histogram(tl.ravel(y), N)[None, :]": lambda x, y: (
        x + np.bincount(y.ravel(), minlength=len(x))
    ),
}
SOURCE = """\
import triton
import triton.language as tl

@triton.jit
def program(xs, ys, out, rows, columns, rounds, N: tl.constexpr):
    i, j = tl.program_id(0) * N + tl.arange(0, N)[:, None], tl.arange(0, N)[None, :]
    at, inside = i * columns + j, (i < rows) & (j < columns)
    x = tl.load(xs + at, inside, other=0).to(tl.int32)
    y = tl.load(ys + at, inside, other=0).to(tl.int32)
    for _ in range(rounds):
{steps}
    tl.{store}(out + at, x.to(out.dtype.element_ty), inside)
"""


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.sweep] * (n > 1)) for n in range(PROGRAMS)]
)
def test_a_random_program(seed, tmp_path):
    draw = random.Random(seed)
    side, steps, rounds = draw.choice([16, 32]), draw.sample(sorted(STEPS), 3), draw.randint(2, 3)
    rows, columns = draw.randint(side, 3 * side), draw.choice([side, side - 3])
    store = draw.choice(["store", "atomic_add"])
    typed = (step.replace("(T)", f"(tl.{draw.choice(TYPES)})") for step in steps)
    lines = "\n".join(f"        x = ({step}).to(tl.int32) & 7" for step in typed)
    (path := tmp_path / "program.py").write_text(SOURCE.format(steps=lines, store=store))

    x, y = np.zeros((2, -(-rows // side), side, side), np.int64)
    given = np.random.default_rng(seed).integers(0, 8, (2, rows, columns))
    x.reshape(-1, side)[:rows, :columns], y.reshape(-1, side)[:rows, :columns] = given
    for step in steps * rounds:
        x = np.stack([STEPS[step](*tiles) & 7 for tiles in zip(x, y, strict=True)])

    inputs = [torch.tensor(each, dtype=getattr(torch, draw.choice(TYPES))) for each in given]
    out = torch.ones(rows, columns, dtype=getattr(torch, draw.choice(TYPES[2:])))
    with emulate(TARGETS[seed % len(TARGETS)], seed=draw.choice([None, seed])):
        runpy.run_path(str(path))["program"][(len(x),)](
            *inputs, out, rows, columns, rounds, N=side, num_warps=draw.choice([1, 2, 4])
        )
    assert out.tolist() == (x.reshape(-1, side)[:rows, :columns] + (store != "store")).tolist()
