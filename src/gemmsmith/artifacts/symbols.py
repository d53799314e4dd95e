"""A kernel's symbol: words for people, then a digest that tells apart all that words leave out."""

import hashlib
import json
import re
from collections.abc import Iterator

from gemmsmith.artifacts.record import KernelRecord
from gemmsmith.gemm.plan import Plan
from gemmsmith.spec.fusion import Fused

_HINTS: dict[str, bool | set[str]] = {"plan": True, "notes": True, "work": {"splits", "groups"}}
"""They change neither the code nor what a call may pass: any share of K is right."""


def named(plan: Plan, record: KernelRecord, assembly: str) -> tuple[KernelRecord, str]:
    """Both with the symbol in place of `plan.name`, which many kernels share."""
    meaning = json.dumps(json.loads(record.model_dump_json(exclude=_HINTS)), sort_keys=True)
    # Comments hold the path of the user's epilogue.
    lines = (line.partition("//") for line in assembly.split("\n"))
    code = "\n".join([text.rstrip(" \t") if mark else text for text, mark, _ in lines])
    digest = hashlib.sha256((meaning + code).encode()).hexdigest()[:8]
    symbol = "_".join((plan.name, *_words(plan, record), digest))
    kernels = [name.replace(plan.name, symbol) for name in record.kernels]
    return record.model_copy(update={"kernels": kernels}), assembly.replace(plan.name, symbol)


def _words(plan: Plan, record: KernelRecord) -> Iterator[str]:
    epilogue = plan.sink.epilogue
    if record.sparse:
        yield "sparse"
    if record.batching != "strided":
        yield record.batching
    if any(tensor.name == "bias" for tensor in epilogue.inputs):
        yield "bias"
    if epilogue.activations:
        yield "act"
    elif isinstance(epilogue, Fused) and epilogue.fusion.activation not in (None, "", "none"):
        yield re.split(r"[^a-z0-9_]", str(epilogue.fusion.activation))[0]
    if isinstance(epilogue, Fused) and epilogue.fusion.function:
        yield "fused"
    if plan.resident:
        yield f"resident{plan.resident.k}"
    elif record.work.kind != "tiles":
        yield f"{record.work.kind}k"
