"""Which line of an author's Python asked for a memory access.

It goes in the instruction's comment, such as `// norm.py:21`, so that a finding can name it.
"""

import inspect
import re
from pathlib import PurePath

ACCESSES = ("global_", "buffer_", "ds_", "tensor_", "s_load", "s_store")
"""The starts of the mnemonics that get such a comment."""

_COMMENT = re.compile(r"// ([\w.-]+\.py:\d+)$")


def author_line() -> str:
    """The place that called into the language. Empty for gemmsmith's own kernels."""
    frame = inspect.currentframe()
    while frame and (module := str(frame.f_globals.get("__name__"))).startswith("gemmsmith.lang."):
        frame = frame.f_back
    if frame is None or module.startswith("gemmsmith."):
        return ""
    place = f"{PurePath(frame.f_code.co_filename).name}:{frame.f_lineno}"
    return place if _COMMENT.fullmatch(f"// {place}") else ""


def author_lines(assembly: str) -> dict[int, str]:
    """By the number of the line of assembly."""
    lines = enumerate(assembly.split("\n"), 1)
    return {number: found[1] for number, line in lines if (found := _COMMENT.search(line))}
