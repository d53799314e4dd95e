"""Loading a code object: its target, kernels, memory image and source lines."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgpack

from gemmsmith.emu.loading.elf import Elf
from gemmsmith.emu.loading.generic import GENERIC
from gemmsmith.emu.loading.kernel import DESCRIPTOR, Kernel, read_kernel
from gemmsmith.emu.loading.lines import Lines
from gemmsmith.emu.loading.names import symbol_for
from gemmsmith.emu.machine import MACHINES, PROCESSORS, Machine, machine_for
from gemmsmith.errors import GemmsmithError

_METADATA_NOTE = 32
_ECC_MAY_BE_ON = 0x400  # in e_flags, for sramecc "any" and "on"
_XNACK_MAY_BE_ON, _XNACK_ON = 0x100, 0x300  # the first for "any" too
_VERSION_3, _VERSION_3_ECC = 1, 0x200


class CodeObject:
    """A loaded file. It keeps its compiled instructions, so load it once for many runs."""

    def __init__(self, elf: Elf, machine: Machine, assembly: str | None) -> None:
        self.name = elf.name
        self.machine = machine
        self.arch, self.processor = machine.arch, machine.processor
        ecc_flag = _VERSION_3_ECC if elf.abi_version == _VERSION_3 else _ECC_MAY_BE_ON
        self.ecc = bool(elf.flags & ecc_flag)
        # Whether a page fault may repeat memory instructions, and whether the file says it will.
        self.may_replay = bool(elf.flags & _XNACK_MAY_BE_ON) or machine.family == "gfx1250"
        xnack = _XNACK_MAY_BE_ON if elf.abi_version == _VERSION_3 else _XNACK_ON
        self.replays = elf.flags & xnack == xnack
        self.data = elf.data
        self.symbols = elf.symbols()
        self.image = elf.image()
        self.code_ranges = elf.code_ranges()
        self.pointers = list(elf.pointers())
        if any(place + 8 > len(self.image) for place, _ in self.pointers):
            raise elf.damaged("a relocation lies outside it")
        self.kernels = self._read_kernels(elf)
        self.assembly = assembly  # the text that its lines refer to, where known
        self._lines = Lines(elf.data, assembly)

    def kernel(self, name: str | None = None) -> Kernel:
        """By its symbol or as its source names it, or with None the only one."""
        return self.kernels[symbol_for(name, self.kernels, self.name)]

    def code_of(self, symbol: str) -> bytes:
        """A function's bytes, or everything where the file does not say how long it is."""
        address, size, *_ = self.symbols.get(symbol, (0, 0))
        return self.image[address : address + size] if size else self.image

    def holds_code_at(self, address: int) -> bool:
        """Whether an instruction may start at `address`."""
        for span in self.code_ranges:
            if address in span:
                return address % 4 == 0
        return False

    def line_at(self, address: int) -> int | None:
        """An instruction's line of assembly, where the file has such a line table."""
        return self._lines.line_at(address)

    def place_of(self, address: int) -> str:
        """For a person: `line 96, from matmul.hip:12`, or with nothing better `at 0x17b8`."""
        line, source = self.line_at(address), self._lines.source_at(address)
        place = f"line {line}" if line else f"at {address:#x}"
        return f"{place}, {source}" if source else place

    def _read_kernels(self, elf: Elf) -> dict[str, Kernel]:
        kernels = {}
        try:
            described = _metadata_by_symbol(elf)
            for symbol, (address, *_) in self.symbols.items():
                if not symbol.endswith(".kd"):
                    continue
                name = symbol.removesuffix(".kd")
                descriptor = self.image[address : address + DESCRIPTOR.size]
                if len(descriptor) < DESCRIPTOR.size:
                    raise elf.damaged(f"the descriptor of {name} lies outside it")
                metadata = described.get(symbol, {})
                kernels[name] = read_kernel(name, address, descriptor, metadata, self.machine)
                if not self.holds_code_at(kernels[name].entry):
                    raise elf.damaged(f"the entry point of {name} lies outside its code")
        except (AttributeError, KeyError, TypeError, ValueError, msgpack.UnpackException) as error:
            raise elf.damaged(f"its metadata cannot be read ({error!r})") from error
        if not kernels:
            raise GemmsmithError(
                f"{self.name} holds no kernel descriptor. "
                "Declare one with .amdhsa_kernel (code object version 3 or later)."
            )
        return kernels


def load_code_object(
    data: bytes, *, name: str = "kernel.co", arch: str | None = None, assembly: str | None = None
) -> CodeObject:
    """Read a linked code object. `arch` gives the target where the file names none.

    `assembly` is the text that it was built from, which may name a compiler's source lines.
    """
    elf = Elf(bytes(data), name)
    code = elf.flags & 0xFF
    own = next((machine for machine in PROCESSORS.values() if machine.elf_machine == code), None)
    if generic := next((each for each in GENERIC if each.elf_machine == code), None):
        members = [each for each in MACHINES if each.startswith(generic.members)]
        if not arch or machine_for(arch).arch not in members:
            raise GemmsmithError(
                f"{name} is built for {generic.name}. Give --arch, with one of: "
                f"{', '.join(members)}."
            )
    elif own is None and (code or arch is None):
        raise GemmsmithError(
            f"{name} is built for a target that is not modelled (ELF machine code {code:#x}). "
            f"Build it for one of: {', '.join(MACHINES)}."
        )
    machine = machine_for(arch) if arch else own
    assert machine is not None
    if own and own.arch != machine.arch:
        raise GemmsmithError(f"{name} is built for {own.arch}, not {arch}. Leave out --arch.")
    return CodeObject(elf, own if own and own.suffix else machine, assembly)


def metadata_documents(elf: Elf) -> list[dict[str, Any]]:
    """One for each file that was linked."""
    notes = (content for kind, content in elf.notes() if kind == _METADATA_NOTE)
    return [msgpack.unpackb(content, strict_map_key=False) for content in notes]


def _metadata_by_symbol(elf: Elf) -> dict[str, Mapping[str, Any]]:
    described = {}
    for document in metadata_documents(elf):
        # TensileLite describes a kernel's launch beside the list, once for each note.
        shared = {key: document[key] for key in ("custom.config",) if key in document}
        for entry in document.get("amdhsa.kernels") or ():
            described[entry[".symbol"]] = shared | entry
    return described
