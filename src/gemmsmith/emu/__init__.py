"""The emulator and checker: runs a code object's bytes on the CPU. See docs/emulator.md.

Start at `runner.run`, then read `batch` (waves as NumPy arrays) and `site` (how an instruction's
meaning is written).

Imports point down this table only, and each level adds to the batch of the one below.

| Part | Job | Its batch |
|---|---|---|
| `runner`, `reach` | Running launches, and what they left unchecked | |
| `paths` | Waits and hazards on every path, with no launch | |
| `engine` | Who runs when | |
| `program` | From an address to a closure | |
| `memory`, `scalar`, `indexing` | Instructions that reach beyond the registers | |
| `state` | Launches, resident workgroups and barriers | `Waves` |
| `spaces` | LDS and device memory | |
| `checks`, `hazards`, `observe` | The checker, and watching a run | `Checked` |
| `core` | A run, its findings, and accesses | `Issuing` |
| `matrix`, `valu`, `op`, `site`, `naming` | Arithmetic, and an instruction's operands | |
| `launch`, `buffer`, `batch` | What a caller passes in, and registers | `Batch` |
| `loading`, `decode`, `machine` | A file's kernels and instructions, and a row for each target | |
"""

from gemmsmith.emu.buffer import Buffer
from gemmsmith.emu.core.report import Finding
from gemmsmith.emu.launch import Argument, Extent, Launch, Limits
from gemmsmith.emu.loading.codeobject import CodeObject, load_code_object
from gemmsmith.emu.loading.kernel import Kernel
from gemmsmith.emu.observe import Executed, Trace, TraceEvent
from gemmsmith.emu.runner import Outcome, run, run_together
from gemmsmith.emu.spaces.vram import Traffic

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
