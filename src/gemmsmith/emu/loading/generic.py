"""LLVM's generic targets, whose code runs on several processors."""

from typing import NamedTuple


class Generic(NamedTuple):
    name: str
    elf_machine: int
    members: tuple[str, ...]  # how their names start


GENERIC = (
    Generic("gfx9-4-generic", 0x5F, ("gfx942", "gfx950")),
    Generic("gfx10-1-generic", 0x52, ("gfx101",)),
    Generic("gfx10-3-generic", 0x53, ("gfx103",)),
    Generic("gfx11-generic", 0x54, ("gfx110", "gfx115")),
    Generic("gfx12-generic", 0x59, ("gfx120",)),
)
