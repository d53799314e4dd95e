"""Where the keys of a `kernel.json`, each valid by itself, contradict each other."""

from collections.abc import Iterator
from math import isfinite

from gemmsmith.runtime.record import KernelRecord
from gemmsmith.spec.formats import F64, MX_BLOCK


def contradictions(record: KernelRecord) -> Iterator[str]:
    problem, epilogue, multiples = record.problem, record.epilogue, record.multiples
    unit = MX_BLOCK if problem.is_mx else 4 if problem.sparse else 1
    if multiples.k % unit:
        yield f"its inputs come in blocks of {unit} along K, and multiples.k is {multiples.k}"
    for name, multiple, form in (("a", multiples.lda, problem.a), ("b", multiples.ldb, problem.b)):
        if multiple * form.bits % 8:
            yield f"multiples.ld{name} is {multiple}, which is no whole number of bytes of {form}"
    names = ["a", "b", *(tensor.name for tensor in epilogue.tensors)]
    if len(set(names)) < len(names):
        yield "two of its tensors have one name"
    inputs = {tensor.name: tensor.shape for tensor in epilogue.inputs}
    if inputs.get("c") != "mn" or epilogue["d"].shape != "mn":
        yield "its epilogue must read a matrix c and write a matrix d"
    if ("activation" in inputs) != bool(epilogue.activations):
        yield "it takes an activation, and has none to choose from"
    types = {argument.name: argument.type for argument in record.arguments}
    for tensor in epilogue.inputs:
        name, form = tensor.name, tensor.format
        if form.is_integer and not isfinite(tensor.default or 0):
            yield f"the default of {name} does not fit {form}"
        if tensor.shape == "value" and form == F64 and types.get(name, "f64") != "f64":
            yield f"{name} is f64, and its argument is {types[name]}"
