"""An MoE layer's launches: [count], [route], the expert kernels, and sum.

With few tokens, launches take much of the time. So one kernel, `route`, sorts the slots in its
first workgroups and quantises the tokens in the others.
"""

from collections.abc import Iterable

from gemmsmith import experts
from gemmsmith.errors import GemmsmithError
from gemmsmith.experts import Plan
from gemmsmith.experts.jobs import MOST_SLOTS
from gemmsmith.lang import Kernel
from gemmsmith.quantise import Quantiser
from gemmsmith.quantise.kernel import arguments_of, quantise
from gemmsmith.quantise.plan import THREADS
from gemmsmith.routing import sort
from gemmsmith.routing.combine import MOST_CHOICES, SUM, combine, combine_grid
from gemmsmith.spec.moe import Moe
from gemmsmith.spec.operand import WHOLE_ROW

ROUTE = "moe_route"
ROUTING = sort.COUNT, ROUTE


def require_routable(moe: Moe) -> None:
    if moe.experts > sort.MOST_EXPERTS:
        raise GemmsmithError(
            f"a layer has at most {sort.MOST_EXPERTS:,} experts on one GPU, and this one has "
            f"{moe.experts:,}. Divide them among calls or GPUs, with expert_map."
        )
    if moe.top_k > MOST_CHOICES:
        raise GemmsmithError(
            f"a token chooses at most {MOST_CHOICES} experts in one call, not {moe.top_k:,}. "
            "Divide the choices among calls, and add the results."
        )


def require_tokens(moe: Moe, tokens: int) -> None:
    # The second bound keeps a grid within the 2^32 threads of one launch.
    most = min(MOST_SLOTS // moe.top_k, (1 << 34) // (moe.hidden + 4096))
    if not 0 < tokens <= most:
        raise GemmsmithError(f"this layer takes 1 to {most:,} tokens at a time, not {tokens:,}.")


def quantiser_of(plan: Plan) -> Quantiser | None:
    moe, scales = plan.moe, plan.moe.activations.scales
    if scales is None:
        return None
    per = "token" if scales.k == WHOLE_ROW else scales.k
    types = moe.out, moe.activations.format
    return Quantiser(plan.device.target, *types, moe.hidden, per, powers_of_two=moe.powers_of_two)


def kernels(plan: Plan) -> list[Kernel]:
    """All that any count of tokens needs."""
    require_routable(plan.moe)
    counting = [sort.count_spans(plan)] if plan.sorts else []
    routing = [route(plan)] if plan.sorts or quantiser_of(plan) else []
    return [*counting, *routing, *experts.kernels(plan), combine(plan)]


def route(plan: Plan) -> Kernel:
    quantiser = quantiser_of(plan)
    arguments = (sort.ARGUMENTS if plan.sorts else {}) | {"chunks": "u32"}
    arguments |= arguments_of(quantiser) if quantiser else {}
    k = Kernel(ROUTE, plan.device.target, THREADS, arguments)
    if quantiser:
        with k.when(k.group() >= k.arguments["chunks"], "sort"):
            quantise(k, quantiser, k.group() - k.arguments["chunks"])
            k.exit_if(True)
    if plan.sorts:
        sort.sort(k, plan, k.group())
    return k


def numbers(plan: Plan, tokens: int) -> dict[str, int]:
    """The arguments that follow from the count of tokens."""
    chunks = -(-tokens * plan.moe.top_k // sort.CHUNK) if plan.sorts else 0
    spans = sort.spans_of(plan, tokens)._asdict()
    return {"tokens": tokens, "rows": tokens, "chunks": chunks, **spans}


def expert_kernels(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in (*ROUTING, SUM)]


def grids(plan: Plan, tokens: int, names: Iterable[str]) -> dict[str, int]:
    """The workgroups of the kernels that run, in order. `names` are those of `kernels(plan)`."""
    require_tokens(plan.moe, tokens)
    known, quantiser = numbers(plan, tokens), quantiser_of(plan)
    counts = {
        sort.COUNT: known["spans"] if plan.sorts and known["spans"] > 1 else 0,
        ROUTE: known["chunks"] + (quantiser.grids(tokens)[0] if quantiser else 0),
        **dict(zip(expert_kernels(names), plan.grids(tokens), strict=True)),
        SUM: combine_grid(plan, tokens),
    }
    return {name: count for name, count in counts.items() if count}


def temporaries(plan: Plan, tokens: int) -> dict[str, int]:
    """The bytes of each."""
    sizes = dict(plan.scratch(tokens))
    if plan.sorts:
        sizes["counts"] = 4 * sort.counters_of(plan) * sort.spans_of(plan, tokens).spans
    if quantiser := quantiser_of(plan):
        sizes |= {f"x_{name}": size for name, size in quantiser.outputs(tokens).items()}
    return sizes
