"""What the checker has not seen: it judges only the paths that launches take."""

from gemmsmith.emu.decode import Instruction, decoder_for
from gemmsmith.emu.loading.codeobject import CodeObject
from gemmsmith.emu.loading.kernel import Kernel
from gemmsmith.emu.program import program_for
from gemmsmith.errors import GemmsmithError

_ACCESSES = ("ds", "buffer", "flat", "global", "scratch", "tensor")
_PATH_ENDS = ("s_branch", "s_endpgm", "s_code_end", "s_setpc_b64", "s_add_pc_i64")


def accesses(code: CodeObject, kernel: Kernel) -> list[Instruction]:
    """The kernel's LDS and vector memory instructions, as far as direct branches lead."""
    decoder = decoder_for(code.arch, kernel.wave_size)
    found: dict[int, Instruction] = {}
    waiting = [kernel.entry]
    while waiting:
        address = waiting.pop()
        if address in found or not code.holds_code_at(address):
            continue
        try:
            inst = found[address] = decoder.decode(code.image, address, address)
        except GemmsmithError:
            continue
        if inst.name.startswith(("s_branch", "s_cbranch", "s_call")):
            waiting.append(inst.branch_target)
        if inst.name not in _PATH_ENDS:
            waiting.append(address + inst.size)
    return [found[address] for address in sorted(found) if found[address].encoding in _ACCESSES]


def unreached(code: CodeObject, kernel: Kernel) -> list[Instruction]:
    """Those of `accesses` that no wave has come to since `code` was loaded."""
    reached = {op.inst.address for op in program_for(code, kernel.wave_size).ops.values()}
    return [inst for inst in accesses(code, kernel) if inst.address not in reached]
