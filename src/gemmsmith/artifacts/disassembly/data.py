"""A section of variables as directives. It is kept whole, since code may index across symbols."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

from gemmsmith.emu import CodeObject
from gemmsmith.emu.loading.elf import Section
from gemmsmith.emu.loading.kernel import DESCRIPTOR

_BYTES_IN_A_LINE = 32


def data_lines(
    code: CodeObject, section: Section, labels: Mapping[int, str], name_of: Callable[[int], str]
) -> Iterator[str]:
    span = section.span
    content = bytearray(code.image[span.start : span.stop])
    for name in code.kernels:  # Each is written anew, somewhere else.
        if (address := code.symbols[f"{name}.kd"].address) in span:
            size = min(DESCRIPTOR.size, span.stop - address)
            content[address - span.start : address - span.start + size] = bytes(size)
    pointers = {place: to for place, to in code.pointers if place in span}
    name = ".bss" if section.is_blank else ".data" if section.is_writable else ".rodata"
    yield from (
        "",
        f".section {name}",
        f".p2align {min(section.alignment or 1, 4096).bit_length() - 1}",
    )
    cuts = {*labels, *pointers, *(place + 8 for place in pointers)}
    for start, end in pairwise(sorted({span.start, span.stop, *filter(span.__contains__, cuts)})):
        if label := labels.get(start):
            symbol = code.symbols.get(label)
            if symbol and symbol.is_global:
                yield from (f".globl {label}", f".protected {label}", f".type {label},@object")
                yield f".size {label}, {symbol.size}"
            yield f"{label}:"
        piece = content[start - span.start : end - span.start]
        if start in pointers:
            yield f"    .quad {name_of(pointers[start])}"
        elif not any(piece):
            yield f"    .zero {len(piece)}"
        else:
            for at in range(0, len(piece), _BYTES_IN_A_LINE):
                yield f"    .byte {', '.join(map(str, piece[at : at + _BYTES_IN_A_LINE]))}"
