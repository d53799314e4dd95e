"""The emulator and checker: runs a code object's bytes on the CPU. See docs/emulator.md.

Start at `runner.run`, then read `batch` (waves as NumPy arrays) and `site` (how an instruction's
meaning is written).

| Part | Job |
|---|---|
| `loading`, `machine` | A file's kernels, and a row for each target |
| `launch`, `buffer`, `observe` | What a caller passes in |
| `engine` | Workgroups, waves and barriers: who runs when |
| `decode`, `program`, `op`, `indexing` | From bytes to an instruction, and from that to a closure |
| `scalar`, `valu`, `matrix`, `memory` | What instructions do |
| `checks`, `hazards`, `naming` | The checker, and how its findings name registers |
"""

from gemmsmith.emu.buffer import Buffer
from gemmsmith.emu.checks.report import Finding
from gemmsmith.emu.launch import Argument, Extent, Launch, Limits
from gemmsmith.emu.loading.codeobject import CodeObject, load_code_object
from gemmsmith.emu.loading.kernel import Kernel
from gemmsmith.emu.memory.vram import Traffic
from gemmsmith.emu.observe import Executed, Trace, TraceEvent
from gemmsmith.emu.runner import Outcome, run, run_together

__all__ = [
    "Argument",
    "Buffer",
    "CodeObject",
    "Executed",
    "Extent",
    "Finding",
    "Kernel",
    "Launch",
    "Limits",
    "Outcome",
    "Trace",
    "TraceEvent",
    "Traffic",
    "load_code_object",
    "run",
    "run_together",
]
