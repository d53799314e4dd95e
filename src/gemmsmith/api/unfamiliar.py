"""Help with launching someone else's kernel: a draft launch file, and doubts about a given one."""

import json
from collections.abc import Iterator
from math import prod
from pathlib import Path

from gemmsmith import emu
from gemmsmith.emu.core.report import quote
from gemmsmith.emu.launch import placed_arguments
from gemmsmith.emu.loading.demangling import demangled
from gemmsmith.emu.loading.kernel import LARGEST_WORKGROUP, Parameter
from gemmsmith.emu.loading.names import parameter_types, source_name
from gemmsmith.emu.reach import ACCESSES, coverage, instructions
from gemmsmith.errors import GemmsmithError
from gemmsmith.launch.files.compiled import Compiled, triton_metadata
from gemmsmith.tensile.hipblaslt.described import describe
from gemmsmith.tensile.hipblaslt.foreign import Foreign

_BLANK = "?"
_FLOATS = ("float", "double")
_KEYS_BY_SIZE = {4: ("i32", "f32"), 8: ("i64", "f64")}


def self_described(code: emu.CodeObject, name: str | None) -> Foreign:
    """A TensileLite kernel says how it is launched. Any other is refused, with a draft."""
    if name is not None or not any("custom.config" in k.metadata for k in code.kernels.values()):
        kernel = code.kernel(name)
        if "custom.config" not in kernel.metadata:
            raise GemmsmithError(
                f"{code.name} does not say how it is launched. Give --launch with a file like "
                f'this one.\nReplace each "{_BLANK}", and write "f32" where a number is a float.\n'
                + draft(code, kernel)
            )
    return describe(code, name)


def doubts(code: emu.CodeObject, launch: emu.Launch, *, has_findings: bool) -> Iterator[str]:
    """After a run: why its findings, or the lack of any, may be the launch's doing."""
    kernel = code.kernel(launch.kernel)
    placed = dict(placed_arguments(launch, kernel))
    end = max(
        (at + (len(value) if isinstance(value, bytes) else 8) for at, value in placed.items()),
        default=0,
    )
    for each in _explicit(kernel):
        value = placed.get(each.offset)
        if each.kind == "global_buffer" and isinstance(value, bytes) and len(value) < each.size:
            yield f"Note: the kernel takes a pointer at offset {each.offset}, but got a number."
    if left_out := [e for e in _explicit(kernel) if e.kind == "by_value" and e.offset >= end]:
        yield (
            f"Note: the kernel takes more values, from offset {left_out[0].offset}. They were zero."
        )
    lanes, most = prod(launch.block), kernel.largest_workgroup
    compiled = _from_triton(code, kernel)
    if compiled and (lanes != compiled.threads or launch.lds < compiled.shared):
        yield (
            f"Note: Triton's metadata asks for a block of {compiled.threads:,} and "
            f"{compiled.shared:,} bytes of LDS, but the launch has {lanes:,} and {launch.lds:,}."
        )
    elif has_findings and lanes < most < LARGEST_WORKGROUP:
        yield (
            f"Note: the block has {lanes:,} lanes, and the kernel was compiled for up to {most:,}. "
            "Triton's kernels, and many others, need exactly that."
        )
    if has_findings:
        return
    covered = coverage(code, [kernel])
    if missed := [inst for inst in covered.missed if inst.encoding in ACCESSES]:
        yield (
            f"Note: the launch never reached {len(missed):,} of the memory instructions, so they "
            f"are unchecked.\n    The first is {quote(code, missed[0])}. In all, "
            f"{len(covered.missed):,} of {covered.total:,} instructions never ran."
        )
    elif covered.missed:
        yield covered.note(code)


def _explicit(kernel: emu.Kernel) -> list[Parameter]:
    """AITER's kernels list their padding as arguments."""
    return [
        each
        for each in kernel.arguments
        if not each.kind.startswith("hidden_") and each.name != "pad"
    ]


def _from_triton(code: emu.CodeObject, kernel: emu.Kernel) -> Compiled | None:
    return triton_metadata(Path(code.name), kernel.name, code.arch)


def draft(code: emu.CodeObject, kernel: emu.Kernel) -> str:
    """A launch file with all that is known of the kernel, and a "?" for the rest."""
    compiled, name = _from_triton(code, kernel), source_name(kernel.name)
    demangled(code.kernels)
    is_unique = sum(source_name(each) == name for each in code.kernels) == 1
    header: dict[str, object] = {
        "kernel": name if is_unique else kernel.name,
        "grid": [_BLANK, 1, 1],
        "block": kernel.required_block or [compiled.threads if compiled else _BLANK, 1, 1],
    }
    is_dynamic = any("dynamic" in each.kind for each in kernel.arguments)
    if compiled:
        header["lds"] = compiled.shared
    elif is_dynamic or (
        not kernel.lds_bytes and any(inst.encoding == "ds" for inst in instructions(code, kernel))
    ):
        header["lds"] = _BLANK
    parameters, types = _explicit(kernel), parameter_types(kernel.name)
    if len(types) == len(parameters):
        typed = zip(parameters, types, strict=True)
        parameters = [each._replace(type=each.type or its_type) for each, its_type in typed]
    if compiled:
        parameters = parameters[: len(parameters) - compiled.unused_pointers]
    entries = [json.dumps(_entry(each)) for each in parameters]
    if not kernel.arguments and kernel.kernarg_size:
        entries = [json.dumps(f"{_BLANK} ({kernel.kernarg_size} bytes in all)")]
    lines = [f'  "{key}": {json.dumps(value)},' for key, value in header.items()]
    arguments = ",\n".join(f"    {entry}" for entry in entries)
    return "\n".join(["{", *lines, '  "args": [', arguments, "  ]", "}"])


def _entry(parameter: Parameter) -> dict[str, object]:
    name = parameter.name.removesuffix(".coerce")  # clang's mark on HIP's pointers
    entry: dict[str, object] = {"name": name} if name else {}
    entry["offset"] = parameter.offset
    if parameter.kind == "global_buffer":
        return entry | {"bytes": _BLANK}
    if parameter.size in _KEYS_BY_SIZE:
        return entry | {_KEYS_BY_SIZE[parameter.size][parameter.type in _FLOATS]: _BLANK}
    return entry | {"hex": f"{_BLANK} ({parameter.size} bytes)"}
