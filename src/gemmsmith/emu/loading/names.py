"""Kernels by the names that their C++ source gives them.

`_ZN2ns4fillIfLi2EEEvPKT_` is `ns::fill<float, 2>(float const*)`. It also answers to `fill`,
`ns::fill`, `fill<float,2>` and `fill(const float *x)`, as long as no other kernel does.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from gemmsmith.emu.loading.demangling import demangled
from gemmsmith.errors import GemmsmithError

_MOST_LISTED = 8
_ANONYMOUS = "(anonymous namespace)::"
_CLONE = re.compile(r" \(\.[^()]*\)$")
_PREFIX = re.compile(r"^(?:(?:template|static|void|__global__)\s+)+")
_TOKEN = re.compile(r"\w+|::|\S")
_NUMBER = re.compile(r"(\d+)[uUlL]+")
_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "struct", "class"}
_ALIASES = {
    **{f"{u}int{bits}_t": f"{'unsigned ' * len(u)}{name}"
       for bits, name in {8: "char", 16: "short", 32: "", 64: "long"}.items() for u in ("", "u")},
    **{"int8_t": "signed char", "int32_t": "int", "size_t": "unsigned long", "uint": "unsigned"},
    **{"half": "__half", "__bf16": "bfloat16_t", "float2": "HIP_vector_type < float , 2 >"},
    **{"float4": "HIP_vector_type < float , 4 >"},
}  # fmt: skip
_BUILT_IN = {"char", "short", "int", "long", "float", "double"}

_Tokens = tuple[str, ...]


class _Name(NamedTuple):
    scopes: tuple[_Tokens, ...]  # the last is its own name, without template arguments
    arguments: tuple[_Tokens, ...] | None
    parameters: tuple[_Tokens, ...] | None


def source_name(symbol: str) -> str:
    """With its namespaces, template arguments and parameters, if it is a C++ symbol."""
    text = demangled([symbol])[symbol]
    return _PREFIX.sub("", _CLONE.sub("", text)).replace(_ANONYMOUS, "")


def parameter_types(symbol: str) -> list[str]:
    """Empty where the symbol does not say."""
    return [" ".join(each) for each in _parsed(source_name(symbol)).parameters or ()]


def symbol_for(name: str | None, symbols: Collection[str], file: str) -> str:
    """The one kernel of `file` that `name` means, or with None its only one."""
    if name is not None and name in symbols:
        return name
    if name is None and len(symbols) == 1:
        return next(iter(symbols))
    demangled(symbols)  # all at once is much the quickest
    found = list(symbols) if name is None else _matching(name, symbols)
    if len(found) == 1:
        return found[0]
    if name is None:
        raise GemmsmithError(
            f"{file} holds {len(found):,} kernels. Name one in the launch, or with --kernel, "
            f"such as{_listing(found)}"
        )
    if found:
        raise GemmsmithError(
            f"{len(found):,} kernels of {file} answer to {name!r}. Name one more fully, such "
            f"as{_listing(found)}"
        )
    by_word: dict[str, list[str]] = {}
    for symbol in symbols:
        by_word.setdefault(_own_name(source_name(symbol)), []).append(symbol)
    nearest = get_close_matches(_own_name(name), by_word, n=1, cutoff=0.5)
    if not nearest:
        hint = f"It has{_listing(list(symbols))}"
    elif len(near := by_word[nearest[0]]) == 1:
        hint = f"Did you mean {source_name(near[0])}?"
    else:
        hint = f"Did you mean{_listing(near)}"
    raise GemmsmithError(f"unknown kernel {name!r} in {file}. {hint}")


def _listing(symbols: Sequence[str]) -> str:
    shown = [source_name(each) for each in symbols[:_MOST_LISTED]]
    if len(set(shown)) < len(shown):
        shown = list(symbols[:_MOST_LISTED])
    more = [f"and {len(symbols) - len(shown):,} more"] * (len(symbols) > len(shown))
    return "".join([":", *(f"\n  {each}" for each in shown + more)])


def _own_name(text: str) -> str:
    return "".join(_parsed(text).scopes[-1]).lower()[:100]


def _matching(name: str, symbols: Collection[str]) -> list[str]:
    """The closest spelling wins, as a global `f` does over `ns::f` in C++."""
    if exact := [each for each in symbols if source_name(each) == name]:
        return exact
    asked = _parsed(source_name(name) if name.startswith("_Z") else name)
    word = "".join(asked.scopes[-1][:1])
    names = {each: _parsed(source_name(each)) for each in symbols if word in each}
    found = [each for each, own in names.items() if _answers(own, asked)]
    return [each for each in found if len(names[each].scopes) == len(asked.scopes)] or found


def _answers(own: _Name, asked: _Name) -> bool:
    if own.scopes[-len(asked.scopes) :] != asked.scopes:
        return False
    if asked.arguments is not None:
        # The source may leave out the last ones, which are deduced or have defaults.
        given = (own.arguments or ())[: len(asked.arguments)]
        if own.arguments is None or not _alike(given, asked.arguments):
            return False
    return None in (asked.parameters, own.parameters) or _alike(
        own.parameters or (), asked.parameters or (), may_name=True
    )


def _alike(own: Sequence[_Tokens], asked: Sequence[_Tokens], may_name: bool = False) -> bool:
    def is_same(mine: _Tokens, theirs: _Tokens) -> bool:
        is_named = may_name and theirs[-1].isidentifier() and theirs[-1] not in _BUILT_IN
        spellings = [theirs, theirs[:-1]] if is_named else [theirs]
        return any(each in (mine, _unscoped(mine)) for each in spellings)

    return len(own) == len(asked) and all(map(is_same, own, asked))


def _unscoped(tokens: _Tokens) -> _Tokens:
    pairs = zip(tokens, (*tokens[1:], ""), strict=False)
    return tuple(each for each, after in pairs if "::" not in (each, after))


def _parsed(text: str) -> _Name:
    tokens = tuple(_tokens(_PREFIX.sub("", text.strip().rstrip(";")).replace(_ANONYMOUS, "")))
    tokens, parameters = _last_list(tokens, "(", ")")
    tokens, arguments = _last_list(tokens, "<", ">")
    parameters = () if parameters == (("void",),) else parameters
    return _Name(_split(tokens, "::") or ((),), arguments, parameters)


def _tokens(text: str) -> Iterator[str]:
    """With one spelling for each type and number, and no qualifiers."""
    before = ""
    for word in _TOKEN.findall(text.replace("std::", "")):
        for token in _ALIASES.get(word, word).split():
            is_redundant = token == "int" and before in ("unsigned", "short", "long")
            if token not in _QUALIFIERS and not is_redundant:
                yield number[1] if (number := _NUMBER.fullmatch(token)) else token
            before = token


def _last_list(
    tokens: _Tokens, opening: str, closing: str
) -> tuple[_Tokens, tuple[_Tokens, ...] | None]:
    """What stands before the brackets that it ends with, and the items between them."""
    depth = 0
    for at in reversed(range(len(tokens) if tokens[-1:] == (closing,) else 0)):
        depth += (tokens[at] == closing) - (tokens[at] == opening)
        if not depth:
            return tokens[:at], _split(tokens[at + 1 : -1], ",")
    return tokens, None


def _split(tokens: _Tokens, separator: str) -> tuple[_Tokens, ...]:
    items: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token in "<([{") - (token in ">)]}")
        if token == separator and not depth:
            items.append([])
        else:
            items[-1].append(token)
    return tuple(tuple(each) for each in items if each)
