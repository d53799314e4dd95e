"""Loading a code object: its target, kernels, memory image and source lines."""

from __future__ import annotations

import io
from bisect import bisect_right
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import msgpack

from gemmsmith.emu.loading.elf import Elf
from gemmsmith.emu.loading.kernel import DESCRIPTOR, Kernel, read_kernel
from gemmsmith.emu.machine import MACHINES, Machine, machine_for
from gemmsmith.errors import GemmsmithError, unknown_name

_METADATA_NOTE = 32
_ASSEMBLY = 0x8001  # as a DWARF language
_ECC_MAY_BE_ON = 0x400  # in e_flags, for sramecc "any" and "on"
_VERSION_3, _VERSION_3_ECC = 1, 0x200


class CodeObject:
    """A loaded file. It keeps its compiled instructions, so load it once for many runs."""

    def __init__(self, elf: Elf, machine: Machine) -> None:
        self.name = elf.name
        self.machine = machine
        self.arch = machine.arch
        self.ecc = bool(
            elf.flags & (_VERSION_3_ECC if elf.abi_version == _VERSION_3 else _ECC_MAY_BE_ON)
        )
        self.image = elf.image()
        self.code_ranges = elf.code_ranges()
        self.pointers = list(elf.pointers())
        if any(place + 8 > len(self.image) for place, _ in self.pointers):
            raise elf.damaged("a relocation lies outside it")
        self.kernels = self._read_kernels(elf)
        self._data = elf.data

    def kernel(self, name: str | None = None) -> Kernel:
        """The kernel of that name, or the only one."""
        if name is None:
            if len(self.kernels) > 1:
                some = ", ".join(list(self.kernels)[:8])
                raise GemmsmithError(
                    f"{self.name} holds {len(self.kernels)} kernels. "
                    f"Name one in the launch, such as: {some}."
                )
            return next(iter(self.kernels.values()))
        if name not in self.kernels:
            raise unknown_name("kernel", name, self.kernels)
        return self.kernels[name]

    def holds_code_at(self, address: int) -> bool:
        """Whether an instruction may start at `address`."""
        return address % 4 == 0 and any(address in span for span in self.code_ranges)

    def line_at(self, address: int) -> int | None:
        """An instruction's line of assembly, where the file has such a line table."""
        addresses, lines = self._line_table
        row = bisect_right(addresses, address) - 1
        return lines[row] or None if row >= 0 else None

    @cached_property
    def _line_table(self) -> tuple[list[int], list[int]]:
        if b".debug_line\0" not in self._data:
            return [], []
        from elftools.elf.elffile import ELFFile  # slow to import, and only findings need it

        rows: dict[int, int] = {}
        try:
            dwarf = ELFFile(io.BytesIO(self._data)).get_dwarf_info(relocate_dwarf_sections=False)
            for unit in dwarf.iter_CUs():
                language = unit.get_top_DIE().attributes.get("DW_AT_language")
                if not language or language.value != _ASSEMBLY:
                    continue  # a compiler's line stands for many instructions
                program = dwarf.line_program_for_CU(unit)
                for entry in program.get_entries() if program else ():
                    if entry.state and entry.state.end_sequence:
                        rows.setdefault(entry.state.address, 0)
                    elif entry.state:
                        rows[entry.state.address] = entry.state.line
        except Exception:  # pyelftools raises anything on a bad table; findings then give addresses
            return [], []
        addresses = sorted(rows)
        return addresses, [rows[address] for address in addresses]

    def _read_kernels(self, elf: Elf) -> dict[str, Kernel]:
        kernels = {}
        try:
            described = _metadata_by_symbol(elf)
            for symbol, address in elf.symbols().items():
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
    data: bytes, *, name: str = "kernel.co", arch: str | None = None
) -> CodeObject:
    """Read a linked code object. `arch` gives the target where the file names none."""
    elf = Elf(bytes(data), name)
    code = elf.flags & 0xFF
    own = next((machine for machine in MACHINES.values() if machine.elf_machine == code), None)
    if own is None and (code or arch is None):
        raise GemmsmithError(
            f"{name} is built for a target that is not modelled (ELF machine code {code:#x}). "
            f"Build it for one of: {', '.join(MACHINES)}."
        )
    machine = machine_for(arch) if arch else own
    assert machine is not None
    if own and own is not machine:
        raise GemmsmithError(f"{name} is built for {own.arch}, not {arch}. Leave out --arch.")
    return CodeObject(elf, machine)


def _metadata_by_symbol(elf: Elf) -> dict[str, Mapping[str, Any]]:
    described = {}
    for kind, content in elf.notes():
        if kind == _METADATA_NOTE:
            document = msgpack.unpackb(content, strict_map_key=False)
            # TensileLite describes a kernel's launch beside the list, once for each note.
            shared = {key: document[key] for key in ("custom.config",) if key in document}
            for entry in document.get("amdhsa.kernels") or ():
                described[entry[".symbol"]] = shared | entry
    return described
