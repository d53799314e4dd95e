"""LLVM's demangler, kept within bounds: each back reference in a symbol can double its text."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

LONGEST_NAME = 1 << 16  # a kernel with a longer one goes by its symbol

_REFERENCE = re.compile(r"[ST][0-9A-Z]*_")
_EXPANSION = re.compile(r"Dp|sp")
_HARMLESS = 1 << 22  # characters
_SECONDS, _MEMORY = 5, 1 << 28
_CHILD = f"""
import json, sys
sys.path[:], symbols = json.load(sys.stdin)
from pycxxfilt import demangle
if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_DATA, ({_MEMORY}, {_MEMORY}))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for symbol in symbols:
    try:
        print((demangle(symbol) or "")[:{LONGEST_NAME + 1}], flush=True)
    except ValueError:
        print()
"""
_known: dict[str, str] = {}


def demangled(symbols: Iterable[str]) -> dict[str, str]:
    """Each symbol's C++ declaration, or the symbol where it has none."""
    given = list(symbols)
    new = [each for each in given if each not in _known and _is_mangled(each)]
    risky = sorted((each for each in new if _growth(each) > _HARMLESS), key=_growth)
    texts = dict(zip(risky, _in_child(risky) if risky else (), strict=False))
    for symbol in set(new).difference(risky):
        from pycxxfilt import demangle

        with suppress(ValueError):  # Some are mangled by hand, and wrongly.
            texts[symbol] = demangle(symbol) or ""
    for symbol in new:
        text = texts.get(symbol, "")
        _known[symbol] = text if 0 < len(text) <= LONGEST_NAME else symbol
    return {each: _known.get(each, each) for each in given}


def _is_mangled(symbol: str) -> bool:
    is_plain = symbol.isascii() and symbol.isprintable()
    return is_plain and symbol.startswith("_Z") and len(symbol) <= LONGEST_NAME


def _growth(symbol: str) -> int:
    """About the most that its text can take, squared so that deep nesting counts too."""
    packs = len(_EXPANSION.findall(symbol)) * len(symbol).bit_length()
    return len(symbol) ** 2 << min(len(_REFERENCE.findall(symbol)) + packs, 1024)


def _in_child(symbols: list[str]) -> list[str]:
    """Those before the first that takes too much."""
    request = json.dumps([sys.path, symbols]).encode()
    command = [sys.executable, "-I", "-S", "-c", _CHILD]
    try:
        said = subprocess.run(command, input=request, capture_output=True, timeout=_SECONDS).stdout
    except subprocess.TimeoutExpired as late:
        said = late.stdout or b""
    return [line.strip() for line in said.decode(errors="replace").split("\n")[:-1]]
