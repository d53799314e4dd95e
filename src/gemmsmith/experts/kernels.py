"""The expert kernels, in the tile layer. The plan holds every choice; these make none.

Weights are the A of each product, so a lane's sums are neighbouring columns of one slot.
"""

from collections.abc import Callable, Sequence

from gemmsmith.experts import tiles
from gemmsmith.experts.jobs import Job, take_job
from gemmsmith.experts.operands import MATRICES, as_multiplied
from gemmsmith.experts.plan import Division, Plan
from gemmsmith.experts.requantising import arrange, requantise, store_intermediate
from gemmsmith.experts.sums import finisher
from gemmsmith.lang import GlobalTile, Kernel, Mma, Pipeline, RegisterTile, copy, plan_mma
from gemmsmith.lang.functions import of_values
from gemmsmith.spec.moe import GATINGS
from gemmsmith.spec.operand import Operand


def gate_up(plan: Plan) -> Kernel:
    job, mma = _begin(plan, "gate_up", plan.gate_up, plan.tokens)
    gate, up = _products(job, "gate_up", plan.gate_up, mma, tiles.tokens(job))
    of_gate, of_up = map(of_values, GATINGS[plan.moe.activation])
    store_intermediate(job, gate.map(of_gate) * up.map(of_up), job.part * plan.gate_up.columns)
    return job.k


def down(plan: Plan) -> Kernel:
    job, mma = _begin(plan, "down", plan.down, plan.intermediate)
    results = tiles.results(job).looked_up(mma.result.T)
    (total,) = _products(job, "down", plan.down, mma, tiles.intermediate(job))
    copy(results.at(0, job.part * plan.down.columns), total)
    return job.k


def _products(
    job: Job, name: str, division: Division, mma: Mma, x: GlobalTile
) -> Sequence[RegisterTile]:
    """The block times each of the expert's matrices, as slots by columns."""
    first = job.part * division.columns
    matrices = [tiles.weights(job, name, number, first) for number in range(MATRICES[name])]
    with Pipeline(job.k, x.shape[1], division.depth) as loop:
        weights = [loop.load(w, mma.a, via=division.weights_via) for w in matrices]
        slots = loop.load(x.T, mma.b, name="x")
        sums = [loop.accumulator(mma) for _ in matrices]
        for total, block in zip(sums, weights, strict=True):
            loop.mma(total, block, slots)
    job.k.lds_bytes = max(job.k.lds_bytes, division.least_lds)
    finishers = [finisher(job, name, n, first, w, x, mma.result.T) for n, w in enumerate(matrices)]
    return [finish(total.T) for finish, total in zip(finishers, sums, strict=True)]


def _begin(plan: Plan, name: str, division: Division, x: Operand) -> tuple[Job, Mma]:
    threads = division.waves[0] * division.waves[1] * plan.device.target.wave_size
    job = take_job(plan, name, threads)
    types = as_multiplied(plan.weights), as_multiplied(x)
    block = division.columns, plan.block, division.depth
    return job, plan_mma(job.k, types, block, division.waves, along=0)


KERNELS: dict[str, Callable[[Plan], Kernel]] = {
    each.__name__: each for each in (arrange, gate_up, requantise, down)
}


def kernels(plan: Plan) -> tuple[Kernel, ...]:
    """In the order of their launches."""
    return tuple(KERNELS[name](plan) for name in plan.across)
