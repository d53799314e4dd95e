"""Kernels as a whole assembly file, with the functions and variables that they use.

The text is assembled again and compared with the original, so a form that is not understood is a
refusal and never a different kernel.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from gemmsmith.artifacts.disassembly.data import data_lines
from gemmsmith.artifacts.disassembly.descriptor import directives, settings
from gemmsmith.artifacts.disassembly.functions import (
    Function,
    decoded,
    refusal,
    register_counts,
    spans_of,
)
from gemmsmith.asm import llvm
from gemmsmith.asm.metadata import metadata_lines
from gemmsmith.asm.printer import S_CODE_END, S_NOP
from gemmsmith.emu import CodeObject, Kernel, load_code_object
from gemmsmith.emu.core.report import quote
from gemmsmith.emu.decode import Instruction
from gemmsmith.emu.loading.codeobject import metadata_documents
from gemmsmith.emu.loading.elf import Elf, Section
from gemmsmith.errors import GemmsmithError

LARGEST_CODE = 4 << 20  # bytes of instructions and data

_SYMBOL = re.compile(r"[A-Za-z_][\w.$]*", re.ASCII)
_REGISTER_LIKE = re.compile(r"[avs]\d+|ttmp\d+|vcc\w*|exec\w*|m0|null|scc|off")
_VERSIONS = {1: 4, 2: 4, 3: 5, 4: 6}  # of the code object, by the ELF header's. LLVM has dropped 3
_FEATURES = (("sramecc", 10), ("xnack", 8))  # where e_flags has each one's setting
_SETTINGS = {2: "-", 3: "+"}


def disassemble(code: CodeObject, kernels: Sequence[Kernel]) -> str:
    listing = _Listing(code, kernels)
    text = "\n".join(listing.lines()) + "\n"
    try:
        again = load_code_object(llvm.assemble(text, code.processor), arch=code.processor)
    except GemmsmithError as error:
        raise refusal(code, f"LLVM does not take its own code back ({error})") from error
    listing.require_same(again)
    return text


class _Listing:
    def __init__(self, code: CodeObject, kernels: Sequence[Kernel]) -> None:
        self._code, self._kernels = code, kernels
        self._elf = Elf(code.data, code.name)
        self._wave_size = kernels[0].wave_size
        if any(each.wave_size != self._wave_size for each in kernels):
            raise GemmsmithError(f"{code.name} mixes wave sizes. Name a kernel with --kernel.")
        self._spans = spans_of(code)
        self._functions: dict[str, Function] = {}
        self._sections: list[Section] = []
        self._labels: dict[int, str] = {}
        self._room = LARGEST_CODE
        self._known = {
            each.address: name
            for name, each in code.symbols.items()
            if _is_plain(name) and not each.is_constant and not name.endswith(".kd")
        }
        waiting = [address for each in kernels for address in self._add_function(each.name)]
        while waiting:
            waiting += self._include(waiting.pop())

    def _include(self, address: int) -> list[int]:
        """Label an address, and give those that what it lies in refers to, if that is new."""
        if address in self._labels:
            return []
        self._labels[address] = self._known.get(address, f".L{address:x}")
        for name, span in self._spans.items():
            if address in span:
                return [] if name in self._functions else self._add_function(name)
        for section in self._elf.sections:
            if section.is_data and address in section.span:
                return [] if section in self._sections else self._add_section(section)
        raise refusal(self._code, f"it refers to {address:#x}, outside its functions and data")

    def _add_function(self, name: str) -> list[int]:
        if not _is_plain(name) or name not in self._spans:
            raise refusal(self._code, f"{name!r:.80} is no symbol of a function in assembly")
        span = self._spans[name]
        self._spend(len(span))
        self._functions[name] = function = decoded(self._code, name, span, self._wave_size)
        self._labels[span.start] = name
        return [each.address for each in function.references.values()]

    def _add_section(self, section: Section) -> list[int]:
        self._spend(0 if section.is_blank else section.size)
        self._sections.append(section)
        named = [address for address in self._known if address in section.span]
        return named + [to for place, to in self._code.pointers if place in section.span]

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise GemmsmithError(
                f"{self._code.name} has more than the limit of {LARGEST_CODE:,} bytes to "
                "disassemble. Name one kernel with --kernel."
            )

    def lines(self) -> Iterator[str]:
        code = self._code
        yield f'.amdgcn_target "{self._target()}"'
        yield f".amdhsa_code_object_version {_VERSIONS.get(self._elf.abi_version, 6)}"
        for function in sorted(self._functions.values(), key=lambda each: each.span.start):
            yield from self._function(function)
        word, words = (S_NOP, 256) if code.machine.generation == 9 else (S_CODE_END, 96)
        yield from ("", ".text", f".p2alignl 7, {word:#x}", f".fill {words}, 4, {word:#x}")
        for section in self._sections:
            yield from data_lines(code, section, self._labels, self._labels.__getitem__)
        try:
            yield from ("", *metadata_lines(self._metadata()))
        except (TypeError, RecursionError) as error:
            raise refusal(code, "its metadata cannot be written as YAML") from error

    def _target(self) -> str:
        flags = self._elf.flags if self._elf.abi_version > 1 else 0
        features = [
            f":{name}{sign}" for name, at in _FEATURES if (sign := _SETTINGS.get(flags >> at & 3))
        ]
        return f"{llvm.TRIPLE}--{self._code.processor}{''.join(features)}"

    def _function(self, function: Function) -> Iterator[str]:
        name, kernel = function.name, self._code.kernels.get(function.name)
        yield from ("", ".text")
        if kernel:
            yield from (f".globl {name}", f".protected {name}")
        yield from (f".p2align {8 if kernel else 2}", f".type {name},@function")
        starts = {inst.address for inst in function.instructions}
        if stray := [at for at in self._labels if at in function.span and at not in starts]:
            raise refusal(self._code, f"it refers to {stray[0]:#x}, within an instruction")
        for inst in self._kept(function):
            if kernel and inst.address == kernel.entry != function.span.start:
                yield ".p2align 8"
            if label := self._labels.get(inst.address):
                yield f"{label}:"
            if reference := function.references.get(inst.address):
                yield "    " + reference.template.format(self._labels[reference.address])
            else:
                yield f"    {inst}"
        yield from (f".L{name}_end:", f".size {name}, .L{name}_end-{name}")
        if kernel:
            called = (each for n, each in self._functions.items() if n not in self._code.kernels)
            counts = register_counts((function, *called))
            yield from ("", ".section .rodata", ".p2align 6", f".amdhsa_kernel {name}")
            for key, value in directives(self._code, kernel, counts).items():
                yield f"    .amdhsa_{key} {value}"
            yield ".end_amdhsa_kernel"

    def _kept(self, function: Function) -> list[Instruction]:
        """Without the padding before the place where firmware that preloads arguments enters."""
        kernel = self._code.kernels.get(function.name)
        entry = kernel.entry if kernel else 0
        before = [inst for inst in function.instructions if inst.address < entry]
        while len(before) > 1 and before[-1].name == "s_nop":
            before.pop()
        return before + [inst for inst in function.instructions if inst.address >= entry]

    def _metadata(self) -> dict[str, Any]:
        document: dict[str, Any] = {"amdhsa.version": [1, 2]}
        for each in metadata_documents(self._elf):
            document |= {key: value for key, value in each.items() if key != "custom.config"}
        kernels = [self._code.kernels[n] for n in self._functions if n in self._code.kernels]
        entries = [dict(each.metadata) for each in kernels if each.metadata]
        if len(entries) == 1 and "custom.config" in entries[0]:
            document["custom.config"] = entries[0].pop("custom.config")
        return document | {"amdhsa.target": self._target(), "amdhsa.kernels": entries}

    def require_same(self, again: CodeObject) -> None:
        """LLVM may encode an instruction another way, but it must read the same."""
        code = self._code
        for kernel in self._kernels:
            if settings(code, kernel) != settings(again, again.kernels[kernel.name]):
                raise refusal(code, f"no directives give the descriptor of {kernel.name}")
        copy = _Listing(again, [again.kernels[each.name] for each in self._kernels])
        for name, function in self._functions.items():
            other = copy._functions[name]
            for old, new in zip_longest(self._kept(function), copy._kept(other)):
                is_moved = old and new and old.address in function.references
                if old.name != new.name if is_moved else str(old) != str(new):
                    shown = quote(code, old) if old else "its end"
                    raise refusal(code, f"LLVM assembles {shown} as `{new}`")


def _is_plain(name: str) -> bool:
    return bool(_SYMBOL.fullmatch(name)) and not _REGISTER_LIKE.fullmatch(name)
