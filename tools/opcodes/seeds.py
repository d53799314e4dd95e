"""Encodings to try for an opcode, since LLVM refuses most settings of a field it does not use."""

from itertools import product

from gemmsmith.isa.opcodes.fields import Bits, Format

_V0 = 256
_DUAL_MOVE = 8
# Instructions with 64-bit results take only a whole-register result, or a broadcast in each row.
_SOLE_VALUES = (("dst_sel", 6), ("dpp_ctrl", 0x150))


def seeds(form: Format, generation: int) -> list[int]:
    """Fillings of all but the opcode. Among them is one that shows every operand."""
    fixed = form.match
    if form.variant == "dpp8":
        fixed |= form.modifiers["fi"].mask
    options = [
        *([field.bits.place(_V0), 0] for field in form.fields.values() if field.kind == "source"),
        *_choices(form, generation),
        *([0, form.modifiers[name].place(v)] for name, v in _SOLE_VALUES if name in form.modifiers),
    ]
    return [fixed | sum(choice) for choice in product(*options)]


def _choices(form: Format, generation: int) -> list[list[int]]:
    def put(*names: str, value: int = 1) -> int:
        return next((form.modifiers[n].place(value) for n in names if n in form.modifiers), 0)

    returns = [put("glc", "th"), 0]
    match form.encoding:
        case "vop3p" if form.variant.startswith("scale"):
            unused = [Bits("14,60:59", 64).place(value) for value in (0, 7, 4, 3)]
            return [[0, Bits("58:50").place(_V0)], unused, [0, put("abid")]]
        case "vop3p":
            return [[0, *(put("op_sel_hi", value=value) for value in (7, 4, 3))]]
        case "vopc" if form.variant == "sdwa":
            return [[1 << 47, 0]]
        case "vopd":
            other = {"x": "21:17", "y": "25:22", "x3": "17:12", "y3": "23:18"}[form.variant]
            odd_partner = 1 << 56 if form.variant == "y" else 0
            return [[Bits(other).place(_DUAL_MOVE) | odd_partner]]
        case "smem":
            both_offsets = Bits("17,14").mask | 1 << 33 if generation == 9 else 1 << 33
            return [[both_offsets, 0], [0, put("glc")]]
        case "ds":
            return [[0, put("gds")]]
        case "buffer" | "tbuffer":
            return [[put("offen"), 0], [0, put("lds")], [0, put("glc")], [0, put("dlc")]]
        case "flat" | "global" | "scratch":
            saddr, sve = form.fields["saddr"].bits, 1 << form.fields["vaddr"].flags["sve"]
            off = [saddr.place(code) for code in {9: [127], 10: [125, 127]}.get(generation, [124])]
            if form.encoding != "scratch":
                return [[0, *off], returns, [0, sve]]
            return [[0, sve], [*off, 0]]
        case "tensor":
            unused = (Bits(bits).place(124) for bits in ("63:56", "47:41"))
            return [[1 << 22], [0, 1], *([0, filling] for filling in unused)]
        case "image":
            masks = [put("dmask", value=value) for value in (1, 3, 15)]
            return [masks, [0, put("unorm")], [0, put("r128")], [0, put("a16")]]
        case "interp" if generation >= 11:
            return [[Bits("58,49,40").mask]]
        case "export":
            return [[0xF]]
    return []
