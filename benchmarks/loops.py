"""The main loop of any kernel's assembly, and how much in it is not a matrix instruction."""

import re
from math import prod

_MATRIX = re.compile(r"v_(?:mfma|smfmac|wmma|swmmac)\w*?_(\d+)x(\d+)x(\d+)")
_MULTIPLY = re.compile(r"v_(?:dot|fma|mad_i32)")


def _flop(mnemonic):
    shape = _MATRIX.match(mnemonic)
    return 2 * prod(map(int, shape.groups())) if shape else 0


def main_loop(assembly):
    """The mnemonics of the innermost loop that holds the most multiplies."""
    mnemonics, labels, spans = [], {}, []
    for line in assembly.splitlines():
        words = re.split(r"//|;", line)[0].replace(",", " ").split()
        if words and words[0].endswith(":"):
            labels[words[0][:-1]] = len(mnemonics)
        elif words and re.fullmatch(r"[a-z]+_\w+", words[0]):
            mnemonics.append(re.sub(r"_e(32|64)$", "", words[0]))
            if "branch" in words[0] and words[-1] in labels:
                spans.append((labels[words[-1]], len(mnemonics)))
    loops = [mnemonics[first:end] for first, end in spans]
    if any(map(_flop, mnemonics)):
        # An outer loop holds the same multiplies, and those of a drain besides.
        spans = {span for span, loop in zip(spans, loops, strict=True) if any(map(_flop, loop))}
        inner = [s for s in spans if not any(s[0] <= t[0] and t[1] <= s[1] for t in spans - {s})]
        loops = [mnemonics[first:end] for first, end in sorted(inner)]
        return max(loops, key=lambda loop: sum(map(_flop, loop)))
    return max(
        loops, key=lambda loop: sum(bool(_MULTIPLY.match(each)) for each in loop) / len(loop)
    )


def loop_mix(assembly):
    """Instructions other than matrix ones, per 2**20 FLOP of one wave."""
    loop = main_loop(assembly)
    return sum(not _flop(each) for each in loop) / (sum(map(_flop, loop)) / 2**20)
