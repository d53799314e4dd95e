"""A code object's functions as instructions, with the addresses that they name."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from gemmsmith.emu import CodeObject
from gemmsmith.emu.core.report import quote
from gemmsmith.emu.decode import VCC, File, Instruction, decoder_for
from gemmsmith.errors import GemmsmithError

_PADDING = {bytes(4), b"\0\0\x80\xbf", b"\0\0\x9f\xbf"}  # zeros, s_nop and s_code_end
_BRANCHES = ("s_branch", "s_cbranch", "s_call")
_SUM_REACH = 6  # instructions after reading the program counter
_DISTANCE = re.compile(r"(s_add(?:_co)?_i32 s\d+), (0x[0-9a-f]+), 4")


class Reference(NamedTuple):
    """An operand that depends on where things lie."""

    address: int
    template: str  # the instruction's text, with {} for that address


@dataclass(frozen=True)
class Function:
    name: str
    span: range
    instructions: Sequence[Instruction]
    references: dict[int, Reference]  # by the address of the instruction


def register_counts(functions: Iterable[Function]) -> Counter[File]:
    """One more than the highest register that they name, in each file."""
    counts = Counter[File]()
    for inst in (inst for each in functions for inst in each.instructions):
        for each in inst.operands.values():
            if each.file is not File.SGPR or each.number < VCC:
                counts[each.file] = max(counts[each.file], each.number + each.width)
    return counts


def spans_of(code: CodeObject) -> dict[str, range]:
    """Where each function lies. One with no stated size goes on up to the next."""
    symbols = {
        name: each
        for name, each in code.symbols.items()
        if (each.is_function or name in code.kernels) and code.holds_code_at(each.address)
    }
    # TensileLite marks labels within a kernel as functions of no size.
    symbols = {n: each for n, each in symbols.items() if each.size or n in code.kernels}
    starts = sorted(
        {each.address for each in symbols.values()} | {r.stop for r in code.code_ranges}
    )
    spans = {}
    for name, (start, size, *_) in symbols.items():
        end = starts[bisect_right(starts, start)]
        end = min(start + size, end) if size else end
        while not size and end > start + 8 and _is_padding(code.image[end - 8 : end]):
            end -= 4
        spans[name] = range(start, end)
    return spans


def _is_padding(words: bytes) -> bool:
    """Two are asked for, since one alone may be the end of a long instruction."""
    return words[:4] in _PADDING and words[4:] in _PADDING


def decoded(code: CodeObject, name: str, span: range, wave_size: int) -> Function:
    decoder = decoder_for(code.arch, wave_size)
    instructions: list[Instruction] = []
    address = span.start
    while address < span.stop:
        word = code.image[address : address + 4]
        if address + 4 == span.stop and word in _PADDING:
            break
        try:
            instructions.append(decoder.decode(code.image, address, address))
        except GemmsmithError as error:
            raise refusal(code, f"{name} has, at {address:#x}: {error}") from error
        address += instructions[-1].size
    return Function(name, span, instructions, dict(_references(code, instructions)))


def refusal(code: CodeObject, reason: str) -> GemmsmithError:
    return GemmsmithError(
        f"{code.name} cannot be turned back into assembly: {reason.rstrip('.')}. Give the "
        "assembly itself, which hipcc writes with -S --offload-device-only."
    )


def _references(code: CodeObject, listed: Sequence[Instruction]) -> Iterator[tuple[int, Reference]]:
    for at, inst in enumerate(listed):
        if inst.name.startswith(_BRANCHES) and inst.encoding in ("sopp", "sopk"):
            yield inst.address, Reference(inst.branch_target, _with_last(inst, "{}"))
        elif inst.name in ("s_getpc_b64", "s_add_pc_i64"):
            if _only_prefetches(inst, listed, at):
                continue
            following = listed[at + 1 : at + 1 + _SUM_REACH]
            found = _sum(code, inst, following) if inst.name == "s_getpc_b64" else {}
            if not found:
                raise refusal(code, f"{quote(code, inst)} leads to an address that is not constant")
            yield from found.items()


def _only_prefetches(read: Instruction, listed: Sequence[Instruction], at: int) -> bool:
    """Whether the program counter goes to the instruction cache, which no result depends on."""
    if place := read.operands.get("dst"):
        for inst in islice(listed, at + 1, None):
            named = (each for each in inst.operands.values() if each.file is File.SGPR)
            if any(each.number <= place.number < each.number + each.width for each in named):
                return inst.name == "s_prefetch_inst"
    return False


def _sum(
    code: CodeObject, read: Instruction, following: Sequence[Instruction]
) -> dict[int, Reference]:
    """The instructions that add a constant to the program counter, in each form that is known."""
    counter, low = read.address + read.size, read.operands["dst"].number

    def literal(inst: Instruction) -> int:
        return int.from_bytes(code.image[inst.address + 4 : inst.address + inst.size], "little")

    def adds(name: str, register: int, size: int) -> Instruction | None:
        for inst in following:
            if inst.name == name and inst.size == size:
                first = inst.operands["src0"]
                if first.file is File.SGPR and first.number == register:
                    return inst
        return None

    def relative(inst: Instruction, distance: int, kind: str) -> tuple[int, Reference]:
        template = _with_last(inst, f"{{}}@{kind}+{inst.address + 4 - counter}")
        return inst.address, Reference((counter + distance) % (1 << 64), template)

    if following and (match := _DISTANCE.fullmatch(str(following[0]))):  # TensileLite's
        distance = (int(match[2], 16) ^ 1 << 31) - (1 << 31)
        return {counter: Reference(counter + 4 + distance, f"{match[1]}, {{}}, 4")}
    if whole := adds("s_add_nc_u64", low, 12):
        return dict([relative(whole, literal(whole), "rel64")])
    first, second = adds("s_add_co_u32", low, 8), adds("s_add_co_ci_u32", low + 1, 8)
    if first and second:
        distance = literal(first) | literal(second) << 32
        return dict([relative(first, distance, "rel32@lo"), relative(second, distance, "rel32@hi")])
    return {}


def _with_last(inst: Instruction, operand: str) -> str:
    return f"{str(inst).rpartition(' ')[0]} {operand}"
