"""The emulator and checker: runs a code object's bytes on the CPU. See docs/emulator.md."""

from gemmsmith.emu.buffer import Buffer
from gemmsmith.emu.checks.report import Finding
from gemmsmith.emu.codeobject import CodeObject, load_code_object
from gemmsmith.emu.kernel import Kernel
from gemmsmith.emu.launch import Argument, Extent, Launch, Limits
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
