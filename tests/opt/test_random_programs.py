"""The emulator judges the passes on seeded random kernels, against ones that always wait."""

from functools import cache, partial
from random import Random

import pytest

from gemmsmith import api
from gemmsmith.api._opt import list_passes
from gemmsmith.asm.printer import print_program
from gemmsmith.isa.targets import TARGETS, Generation, find_target
from gemmsmith.passes.lowering.finish import finish
from tests.support.gemms import partly_in_sweep
from tests.support.random_programs import RandomKernel, outcome

MAIN = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx1250")
ONE_OF_EACH = (*MAIN, "gfx908", "gfx1010", "gfx1030", "gfx1151")


def modes(names):
    return [
        pytest.param(find_target(name).with_wave_size(lanes), id=f"{name}-wave{lanes}")
        for name in names
        for lanes in TARGETS[name].wave_sizes
    ]


def judge(target, seed, *, each_pass):
    expert = target.generation >= Generation.GFX12 and seed % 2 == 1
    careful = RandomKernel(target, seed, careful=True).text()
    expected = outcome(careful, target)
    assert expected[1] == []
    assert any(expected[0])

    def kernel(careful):
        return RandomKernel(target, seed, careful=careful, spread=True, expert=expert)

    run = cache(partial(outcome, target=target))  # Many passes leave a kernel as it is.

    def check(source, **options):
        text = api.opt(source=source, **options).assembly
        assert run(text) == expected, f"seed {seed}, {options}"
        return text

    generated = kernel(careful=False).program
    finish(generated)
    tight = print_program(generated)
    assert outcome(tight, target) == expected, f"seed {seed}, finished"
    check(kernel(careful=False).text(), passes=["waits", "hazards"])
    check(kernel(careful=True).text(), passes=list(list_passes()))
    labels = [block.label for block in generated.blocks if block.label]
    if len(labels) > 1:
        first, last = sorted(Random(seed).sample(labels, 2), key=labels.index)
        check(tight, passes=list(list_passes()), from_label=first, to_label=last)
    for name in list_passes() if each_pass else ():
        check(tight, passes=[name])
    check(tight, optimise=True)


@pytest.mark.parametrize("name", partly_in_sweep(MAIN, "gfx942", "gfx1250"))
def test_passes_keep_results(name):
    judge(find_target(name), 1, each_pass=False)


@pytest.mark.parametrize("name", ["gfx942", "gfx1250"])
@pytest.mark.sweep
def test_compaction_raises_occupancy_and_keeps_results(name):
    target = find_target(name)
    source = RandomKernel(target, 7, careful=True, spread=True).text()
    result = api.opt(source=source, passes=["compact"], stats=True)
    ((before, after),) = result.stats.values()
    assert after["waves_per_simd"] > before["waves_per_simd"]
    assert outcome(result.assembly, target) == outcome(source, target)


@pytest.mark.sweep
@pytest.mark.parametrize("target", [find_target(name) for name in MAIN], ids=MAIN)
def test_each_pass_alone_keeps_results(target):
    judge(target, 2, each_pass=True)


@pytest.mark.sweep
@pytest.mark.parametrize("target", modes(ONE_OF_EACH))
def test_passes_keep_results_in_every_family_and_wave_size(target):
    judge(target, 3, each_pass=False)
