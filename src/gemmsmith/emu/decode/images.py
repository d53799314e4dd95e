"""The operands of image instructions, which depend on the dimensions and channels asked for."""

from collections.abc import Callable, Mapping

from gemmsmith.emu.decode.codes import registers_text
from gemmsmith.emu.decode.instruction import File, Operand
from gemmsmith.isa.opcodes import Form, OperandSpec

# Coordinates and gradients of 1D, 2D, 3D, cube, 1D array, 2D array, 2D MSAA and 2D MSAA array.
_COORDINATES = (1, 2, 3, 3, 2, 3, 3, 4)
_GRADIENTS = (1, 2, 3, 2, 1, 2, 2, 2)
_GFX12_ADDRESS_BITS = (64, 72, 80, 88, 56)


def data_width(form: Form, spec: OperandSpec) -> Callable[[int], int]:
    """The registers of data: one for each channel, half as many if packed, one for a status."""
    taken = {each.name: form.format.modifiers[each.key] for each in form.modifiers}

    def width(word: int) -> int:
        if "bvh" in form.name:
            return spec.width
        values = {name: bits.read(word) for name, bits in taken.items()}
        four = "gather4" in form.name or (form.name == "image_msaa_load" and spec.width == 4)
        channels = 4 if four else max(values["dmask"].bit_count(), 1)
        return ((channels + 1) // 2 if values.get("d16") else channels) + values.get("tfe", 0)

    return width


def extra_bytes(word: int, generation: int) -> int:
    """The length of the list of addresses that follows the instruction."""
    return 4 * {10: word >> 1 & 3, 11: word & 1}.get(generation, 0)


def addresses(
    form: Form, first: Operand, modifiers: Mapping[str, int], word: int, generation: int
) -> list[Operand]:
    """The address operands: one run of registers, or a list whose last entry takes the rest."""
    if generation == 9:
        return [first]  # the encoding does not say how many registers follow
    widths = _address_widths(form.name, modifiers, generation)
    if generation >= 12:
        places = _GFX12_ADDRESS_BITS[: 4 if form.format.variant else 5]
    else:
        places = (32, *range(64, 64 + 8 * extra_bytes(word, generation), 8))
    if len(widths) > len(places):
        rest = sum(widths[len(places) - 1 :])
        widths = [*widths[: len(places) - 1], 16 if rest > 12 else rest]
    numbers = (word >> place & 0xFF for place in places)
    return [
        Operand(File.VGPR, number, width, text=registers_text("v", number, width))
        for number, width in zip(numbers, widths, strict=False)
    ]


def _address_widths(name: str, modifiers: Mapping[str, int], generation: int) -> list[int]:
    parts, packed = set(name.split("_")), modifiers.get("a16", 0)
    if "bvh" in name:
        node = 1 if name == "image_bvh_intersect_ray" else 2
        if "dual" in parts or "bvh8" in parts:
            return [node, 2, 3, 3, 2 if "dual" in parts else 1]
        runs = [node, 1, 3, 3, 3][: 4 if packed else 5]
        return runs if generation >= 11 else [1] * sum(runs)
    dim = modifiers.get("dim", 0)
    coordinates = 0 if "resinfo" in parts else _COORDINATES[dim]
    coordinates += bool(parts & {"l", "cl", "mip", "resinfo"})
    count = len(parts & {"o", "b", "c"}) + ((coordinates + 1) // 2 if packed else coordinates)
    if parts & {"d", "cd"}:
        count += 2 * ((_GRADIENTS[dim] + 1) // 2 if "g16" in parts else _GRADIENTS[dim])
    return [1] * count
