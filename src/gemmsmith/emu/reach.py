"""What the checker has not seen: it judges only the paths that launches take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from gemmsmith.emu.core.report import quote
from gemmsmith.emu.decode import Instruction, decoder_for
from gemmsmith.emu.loading.codeobject import CodeObject
from gemmsmith.emu.loading.kernel import Kernel
from gemmsmith.emu.program import program_for
from gemmsmith.errors import GemmsmithError

ACCESSES = ("ds", "buffer", "flat", "global", "scratch", "tensor")
_INDIRECT = ("s_setpc_b64", "s_swappc_b64", "s_add_pc_i64")
_PATH_ENDS = ("s_branch", "s_endpgm", "s_code_end", "s_trap", "s_setpc_b64", "s_add_pc_i64")
# They compute nothing, so a run of them would show nothing.
_INERT = ("s_endpgm", "s_code_end", "s_trap", "s_nop")
_INSTRUCTIONS: WeakKeyDictionary[CodeObject, dict[str, list[Instruction]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Coverage:
    """How much of some kernels has run under the checker."""

    total: int
    """Instructions, without those that only pad or end."""
    missed: tuple[Instruction, ...]
    masked: int
    """How many of those are accesses that waves came to, but with every lane off."""

    @property
    def ran(self) -> int:
        return self.total - len(self.missed)

    @property
    def share(self) -> float:
        return self.ran / self.total if self.total else 1.0

    def __str__(self) -> str:
        percent = 100 * self.ran // self.total if self.total else 100  # 100 only for all
        return f"{self.ran:,} of the kernel's {self.total:,} instructions ran ({percent}%)."

    def figures(self) -> dict[str, float]:
        """For JSON."""
        return {"ran": self.ran, "total": self.total, "share": self.share}

    @property
    def unreached(self) -> int:
        return len(self.missed) - self.masked

    def note(self, code: CodeObject) -> str:
        """Where any are missed."""
        return (
            f"Note: {len(self.missed):,} of {self.total:,} instructions never ran, so they are "
            f"unchecked.\n    The first is {quote(code, self.missed[0])}."
        )


def coverage(code: CodeObject, kernels: Sequence[Kernel], *copies: CodeObject) -> Coverage:
    """Over all runs since `code` was loaded, and those of `copies` with the same addresses."""
    total, masked, missed = 0, 0, list[Instruction]()
    for kernel in kernels:
        programs = [program_for(each, kernel.wave_size) for each in (code, *copies)]
        ops = [op for each in programs for op in each.ops.values()]
        ran = {op.inst.address for op in ops if op.has_run}
        masked += len({op.inst.address for op in ops if op.inst.encoding in ACCESSES} - ran)
        counted = [inst for inst in instructions(code, kernel) if inst.name not in _INERT]
        total += len(counted)
        missed += (inst for inst in counted if inst.address not in ran)
    return Coverage(total, tuple(missed), masked)


def instructions(code: CodeObject, kernel: Kernel) -> list[Instruction]:
    """All that branches lead to. A jump to a computed address may lead to any of its own code."""
    known = _INSTRUCTIONS.setdefault(code, {})
    if kernel.name not in known:
        known[kernel.name] = _reachable(code, kernel)
    return list(known[kernel.name])


def _reachable(code: CodeObject, kernel: Kernel) -> list[Instruction]:
    decoder = decoder_for(code.arch, kernel.wave_size)
    compiled = program_for(code, kernel.wave_size).ops
    found: dict[int, Instruction] = {}
    waiting = [kernel.entry]
    while waiting:
        address = waiting.pop()
        if address in found or not code.holds_code_at(address):
            continue
        try:
            op = compiled.get(address)
            inst = op.inst if op else decoder.decode(code.image, address, address)
        except GemmsmithError:
            continue
        found[address] = inst
        if inst.name.startswith(("s_branch", "s_cbranch", "s_call")):
            waiting.append(inst.branch_target)
        if inst.name not in _PATH_ENDS:
            waiting.append(address + inst.size)
    if any(inst.name in _INDIRECT for inst in found.values()):
        found |= {inst.address: inst for inst in _own_code(code, kernel)}
    return [found[address] for address in sorted(found)]


def _own_code(code: CodeObject, kernel: Kernel) -> Iterator[Instruction]:
    """Up to the next kernel, or for the only one, the whole file's with the functions it calls."""
    decoder = decoder_for(code.arch, kernel.wave_size)
    start = kernel.entry if len(code.kernels) > 1 or kernel.preloaded else 0
    later = [each.entry for each in code.kernels.values() if each.entry > kernel.entry]
    for span in code.code_ranges:
        address = max(span.start, start)
        while address < min([span.stop, *later]):
            size = 4
            if any(code.image[address : address + 4]):  # zeros are padding
                try:
                    inst = decoder.decode(code.image, address, address)
                except GemmsmithError:
                    pass
                else:
                    size = inst.size
                    yield inst
            address += size
