"""Reading one operand from an instruction's bits."""

from gemmsmith.emu.decode.codes import (
    FIRST_VECTOR,
    LITERAL,
    LITERAL64,
    literal_operand,
    registers_text,
    scalar_operand,
)
from gemmsmith.emu.decode.instruction import VCC, File, Operand
from gemmsmith.emu.decode.shapes import shape_of
from gemmsmith.isa.opcodes import Form, OperandSpec
from gemmsmith.isa.opcodes.families import Family

# The pair of bits in `s_set_vgpr_msb` that gives each role its bank.
_BANK_FIELDS = {"src0": 0, "src1": 1, "src2": 2, "dst": 3, "vaddr": 0, "data": 1, "data1": 2}
_BANK_FIELDS_BY_PLACE = {"vdst": 3, "vdata": 3, "data": 1}
_SIGNS = ("neg", "abs", "sext")
_SDWA_HAS_SDST = 1 << 47
_FIRST_RESULT_IS_ODD = 1 << 56
_WITH_64_BIT_LITERALS = ("gfx125",)


class OperandReader:
    """Reads one operand of one form. What it makes of the bits in `mask` can be remembered."""

    def __init__(self, form: Form, spec: OperandSpec, family: Family) -> None:
        self.form, self.spec, self.generation = form, spec, family.generation
        self.literal_codes: tuple[int, ...] = (LITERAL,)
        if family.name in _WITH_64_BIT_LITERALS:
            self.literal_codes += (LITERAL64,)
        self.field = form.format.fields.get(spec.field)
        self.shape = shape_of(form, spec, family.generation)
        self.bank_field = _BANK_FIELDS_BY_PLACE.get(spec.field, _BANK_FIELDS.get(spec.role, -1))
        places = self.field.flags if self.field else {}
        self.flags = {flag: 1 << bit for flag, bit in places.items() if flag in spec.flags}
        self.sign_mask = sum({self.flags.get(flag, 0) for flag in _SIGNS})
        self.mask = self.field.bits.mask if self.field else 0
        for bits in (*self.flags.values(), self.shape.mask if self.shape else 0):
            self.mask |= bits
        self.is_sdwa_result = spec.field == "sdst" and form.format.variant == "sdwa"
        if self.is_sdwa_result:
            self.mask |= _SDWA_HAS_SDST
        self.is_second_result = form.format.name == "vopd.y" and spec.role == "dst"
        if self.is_second_result:
            self.mask |= _FIRST_RESULT_IS_ODD

    def read(self, word: int) -> tuple[Operand | None, int]:
        """The operand, or None if it is absent, and the bytes of literal that it takes."""
        spec = self.spec
        width = self.shape.width(word) if self.shape else spec.width
        if not width:
            return None, 0
        code, literal_size = self._code(word), 0
        if code >= FIRST_VECTOR:
            operand = self._vector(code - FIRST_VECTOR, width, word)
        elif code in self.literal_codes:
            literal_size = 4 if code == LITERAL else 8
            bits = word >> 8 * self.form.format.size & (1 << 8 * literal_size) - 1
            operand = literal_operand(bits, code, width, spec.type, self.form.name)
        else:
            operand = scalar_operand(code, width, spec.type, self.generation)
        if word & self.sign_mask:
            neg, absolute, sext = (bool(word & self.flags.get(flag, 0)) for flag in _SIGNS)
            operand = operand._replace(neg=neg, abs=absolute, sext=sext)
        return operand, literal_size

    def _code(self, word: int) -> int:
        if self.spec.kind == "literal":
            return LITERAL64 if self.spec.width == 2 else LITERAL
        if self.field is None or (self.is_sdwa_result and not word & _SDWA_HAS_SDST):
            return VCC
        code = self.field.bits.read(word) * self.field.scale
        if self.is_second_result:
            code |= not word & _FIRST_RESULT_IS_ODD  # the two have opposite parity
        return code ^ FIRST_VECTOR if self.field.kind in ("vector", "sdwa") else code

    def _vector(self, number: int, width: int, word: int) -> Operand:
        is_accumulator = "agpr" in self.spec.flags or word & self.flags.get("acc", 0)
        file = File.AGPR if is_accumulator else File.VGPR
        half, high = "", False
        if high_bit := self.flags.get("high"):
            high = bool(word & high_bit)
            half = ".h" if high else ".l"
            if self.field and high_bit & self.field.bits.mask:
                number &= 0x7F
        text = registers_text(file.value, number, width) + half
        return Operand(file, number, width, 0, text, self.bank_field, high)
