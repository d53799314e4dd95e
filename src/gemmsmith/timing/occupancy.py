"""How many workgroups one compute unit holds, and what keeps it from holding more."""

from typing import NamedTuple

from gemmsmith.devices import Device
from gemmsmith.emu import Kernel
from gemmsmith.errors import GemmsmithError
from gemmsmith.isa.targets import SIMDS, Feature, Generation

_SCALAR_FILE = 800  # of a CDNA SIMD; later generations give every wave its own
_LDS_BLOCKS = 128


class Occupancy(NamedTuple):
    workgroups: int
    waves: int  # in each
    limit: str
    registers: int  # vector and accumulator ones, of a wave
    lds_bytes: int


def occupancy_of(kernel: Kernel, waves: int, lds_bytes: int, device: Device) -> Occupancy:
    target, constants = device.target, device.constants
    registers = kernel.vector_registers
    if Feature.UNIFIED_REGISTERS in target.features:
        registers += kernel.accumulators
    file = target.with_wave_size(kernel.wave_size).register_file
    granted = registers + -registers % max(file // 64, 1)
    on_a_simd = {"wave slots": constants.wave_slots, "vector registers": file // granted}
    if target.generation is Generation.GFX9:
        on_a_simd["scalar registers"] = _SCALAR_FILE // (kernel.scalar_registers + 15 & -16)
    room = {limit: count * SIMDS // waves for limit, count in on_a_simd.items()}
    if lds_bytes:
        block = max(constants.lds_bytes // _LDS_BLOCKS, 1)
        room["LDS"] = _LDS_BLOCKS // -(-lds_bytes // block)
    limit = min(room, key=room.__getitem__)
    if not room[limit]:
        raise GemmsmithError(
            f"a workgroup of {kernel.name} ({waves} waves of {registers} registers, "
            f"{lds_bytes:,} bytes of LDS) does not fit a compute unit of {device.name}, for want "
            f"of {limit}. Use a smaller block."
        )
    return Occupancy(room[limit], waves, limit, registers, lds_bytes)
