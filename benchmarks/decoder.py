"""The decoder's and the hazard checker's CPU time for a kernel that they have not seen.

The peer is `llvm-objdump`, on the same code object. Run: python -m benchmarks.decoder
"""

import gc
import io
import os
import subprocess
import tempfile
import time
from pathlib import Path

from elftools.elf.elffile import ELFFile

from gemmsmith import api
from gemmsmith.emu.decode import decoder_for
from gemmsmith.emu.hazards import hazard_rules
from gemmsmith.emu.machine import machine_for

PEER_RUNS = 10


def decode_all(arch, wave_size, code):
    decoder, offset, found = decoder_for(arch, wave_size), 0, []
    while offset < len(code):
        found.append(decoder.decode(code, offset, offset))
        offset += found[-1].size
    return found


def follow(arch, wave_size, instructions):
    tracker = hazard_rules(arch, wave_size)
    history = tracker.start
    for inst in instructions:
        history, _ = tracker.step(history, inst)


def timed(work, *arguments):
    gc.collect()  # of the generator's garbage
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def objdump_seconds(code_object):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.co")
        path.write_bytes(code_object)
        before = os.times()
        for _ in range(PEER_RUNS):
            subprocess.run(["llvm-objdump-22", "-d", path], stdout=subprocess.DEVNULL, check=True)
        return (sum(os.times()[2:4]) - sum(before[2:4])) / PEER_RUNS


def main():
    print("target   instructions  decode  over llvm-objdump  hazards: first pass  later passes")
    for arch in ("gfx942", "gfx1250"):
        kernel = api.gemm(arch, "bf16", "TN", "4096x4096x4096", tile="256x256", check=False).kernel
        code = ELFFile(io.BytesIO(kernel.code_object)).get_section_by_name(".text").data()
        wave_size = machine_for(arch).wave_sizes[0]
        instructions, decoding = timed(decode_all, arch, wave_size, code)
        first, again = (timed(follow, arch, wave_size, instructions)[1] for _ in range(2))
        each = 1e6 / len(instructions)
        ratio = decoding / objdump_seconds(kernel.code_object)
        print(
            f"{arch:8} {len(instructions):12} {decoding * each:4.1f} us {ratio:18.2f} "
            f"{first * each:17.1f} us {again * each:10.2f} us"
        )


if __name__ == "__main__":
    main()
