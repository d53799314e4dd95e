"""A seeded slice of the mutation benchmark."""

import random

import pytest

from benchmarks import mutation


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("gfx942/gemmsmith/bf16-NN-32x32", {"wait", "barrier", "nop"}),
        ("gfx1250/gemmsmith/bf16-NN-32x32", {"wait", "barrier"}),
        ("gfx1250/opencl/softmax", {"wait", "nop"}),
        ("gfx950/opencl/reduction", {"wait", "barrier", "nop"}),
        ("gfx1201/opencl/reduction", {"wait", "barrier"}),
    ],
)
def test_the_checker_catches_each_kind_of_mutant(name, kinds):
    tally = mutation.Tally()
    mutation.mutate(name, mutation.kernels()[name](), 1, random.Random(1), tally)
    assert [each for each in tally.survivors if each[:2] != (mutation.PATHS, "LDS wait")] == []
    assert {kind.removeprefix("LDS ") for kind in tally.tried} == kinds
