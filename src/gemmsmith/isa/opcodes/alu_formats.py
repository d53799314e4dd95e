"""Encodings of scalar and vector ALU instructions, by generation (9 to 12)."""

from dataclasses import replace

from gemmsmith.isa.opcodes.fields import (
    Bits,
    Field,
    Format,
    define,
    immediate,
    modifiers,
    scalar,
    source,
    vector,
)

_SOURCE_BITS = ("40:32", "49:41", "58:50")
_MFMA = "cbsz=10:8 abid=14:11 blgp=63:61 neg=63:61"
_WMMA = "index_key=12:11 matrix_a_fmt=13:11 matrix_b_fmt=14,60:59"
_REUSE = "matrix_a_reuse=13 matrix_b_reuse=14"
_NEGATE = "neg_lo=63:61 neg_hi=10:8"


def scalar_formats() -> list[Format]:
    """The scalar ALU's encodings, which no generation has changed."""
    sdst, ssrc0, ssrc1 = scalar("22:16"), scalar("7:0"), scalar("15:8")
    simm16 = immediate("15:0")
    one_source = {"sdst": sdst, "ssrc0": ssrc0, "message": immediate("7:0")}
    compare = {"ssrc0": ssrc0, "ssrc1": ssrc1, "mode": immediate("15:8")}
    return [
        define("sop1", 4, {"31:23": 0x17D}, "15:8", one_source),
        define("sopc", 4, {"31:23": 0x17E}, "22:16", compare),
        define("sopp", 4, {"31:23": 0x17F}, "22:16", {"simm16": simm16}),
        define("sopk", 4, {"31:28": 0xB}, "27:23", {"sdst": sdst, "simm16": simm16}),
        define("sop2", 4, {"31:30": 2}, "29:23", {"sdst": sdst, "ssrc0": ssrc0, "ssrc1": ssrc1}),
    ]


def vector_formats(generation: int) -> list[Format]:
    """The vector ALU's encodings. Where two match, the earlier one is meant."""
    formats = _scaled_matrix(generation)
    for base in (_vop3p(generation), _vop3(generation)):
        formats += [*(_dpp(base, "40:32") if generation >= 11 else []), base]
    if generation >= 11:
        formats += _dual_issue()
    for base in _short_formats():
        formats += _dpp(base, "8:0")[: 1 if generation == 9 else 2]
        formats += [*([_sdwa(base)] if generation <= 10 else []), base]
    return formats


def _short_formats() -> list[Format]:
    vdst, src0, vsrc1 = vector("24:17", high=24), source("8:0", high=7), vector("16:9", high=16)
    one_source = {"vdst": vdst, "sdst": scalar("24:17"), "src0": src0}
    return [
        define("vop1", 4, {"31:25": 0x3F}, "16:9", one_source),
        define("vopc", 4, {"31:25": 0x3E}, "24:17", {"src0": src0, "src1": vsrc1}),
        define("vop2", 4, {"31": 0}, "30:25", {"vdst": vdst, "src0": src0, "src1": vsrc1}),
    ]


def _vop3(generation: int) -> Format:
    fields = {
        "vdst": vector("7:0", high=14),
        "sdst": scalar("7:0"),
        "carry": scalar("14:8"),
        "attr": immediate("37:32,39:38"),
        "parameter": immediate("42:41"),
    }
    for i, bits in enumerate(_SOURCE_BITS):
        fields[f"src{i}"] = source(bits, neg=61 + i, sext=61 + i, abs=8 + i, high=11 + i)
    return define(
        "vop3",
        8,
        {"31:26": 0x34 if generation == 9 else 0x35},
        "25:16",
        fields,
        "high=40 bitop3=60:59,10:8,63:61 op_sel=14:11 byte_sel.src=11,12 byte_sel.dst=14:13 "
        "scale_sel=14:11 bound_ctrl.swap=12 fi.swap=11 clamp=15 omod=60:59",
    )


def _matrix_fields(shift: int) -> dict[str, Field]:
    fields = {"vdst": Field("vector", Bits("7:0", shift), {"acc": 15 + shift})}
    for i, acc in enumerate((59, 60, 15)):
        flags = {"acc": acc + shift, "neg": 61 + i + shift, "abs": 8 + i + shift}
        fields[f"src{i}"] = Field("source", Bits(_SOURCE_BITS[i], shift), flags)
    return fields


def _vop3p(generation: int) -> Format:
    marks, opcode = ({"31:23": 0x1A7}, "22:16") if generation == 9 else ({"31:24": 0xCC}, "23:16")
    matrix = _MFMA if generation == 9 else f"{_WMMA} {_scale_modifiers()}"
    text = f"op_sel=13:11 op_sel_hi=14,60:59 {matrix} {_NEGATE} clamp=15"
    return define("vop3p", 8, marks, opcode, _matrix_fields(0), text)


def _scale_modifiers() -> str:
    rows = "matrix_a_scale=11 matrix_b_scale=59"
    return f"{rows} matrix_a_scale_fmt=62:61 matrix_b_scale_fmt=9:8 {_REUSE}"


def _scaled_matrix(generation: int) -> list[Format]:
    """A scale-loading instruction and the matrix instruction after it, which count as one."""
    if generation == 9:
        prefixes, second = {"scale": 0xD3AC}, {"95:87": 0x1A7}
        extra = modifiers("op_sel=12:11 op_sel_hi=60:59") | modifiers(_MFMA, 64)
    else:
        prefixes, second = {"scale": 0xCC35, "scale16": 0xCC3A}, {"95:88": 0xCC}
        extra = modifiers(_WMMA, 64) | modifiers(_scale_modifiers()) | modifiers(_NEGATE, 64)
    fields = {**_matrix_fields(64), "scale0": source("40:32"), "scale1": source("49:41")}
    opcode = "86:80" if generation == 9 else "87:80"
    bare = (
        define(f"vop3p.{variant}", 16, {"31:16": prefix, **second}, opcode, fields)
        for variant, prefix in prefixes.items()
    )
    return [replace(each, modifiers=extra) for each in bare]


def _dpp(base: Format, src0_bits: str) -> list[Format]:
    """DPP and DPP8, which a code in the first source announces."""
    at = 8 * base.size
    flags = dict(base.fields["src0"].flags)
    if base.size == 4:
        flags["high"] = at + 7
    plain = {"src0": Field("vector", Bits("7:0", at), flags)}
    signed = dict(plain)
    if base.size == 4:
        signed["src0"] = Field("vector", Bits("7:0", at), flags | _signs(52, 53, 52))
        signed["src1"] = vector("16:9", 1, high=16, **_signs(54, 55, 54))
    signed = {name: field for name, field in signed.items() if name in base.fields}
    control = modifiers("dpp_ctrl=16:8 row_mask=31:28 bank_mask=27:24 bound_ctrl=19 fi=18", at)
    low = int(src0_bits.partition(":")[2])
    # DPP8 is code 0xE9, or 0xEA to fetch from inactive lanes.
    selects = modifiers("dpp8=31:8", at) | modifiers("fi=1", low)
    dpp8 = base.varied("dpp8", {f"{low + 8}:{low + 2}": 0xE8 >> 2}, plain, selects)
    return [base.varied("dpp", {src0_bits: 0xFA}, signed, control), replace(dpp8, one_of=3 << low)]


def _signs(neg: int, absolute: int, sext: int) -> dict[str, int]:
    return {"neg": neg, "abs": absolute, "sext": sext}


def _sdwa(base: Format) -> Format:
    fields = {"src0": Field("sdwa", Bits("55,39:32"), _signs(52, 53, 51))}
    if "src1" in base.fields:
        fields["src1"] = Field("sdwa", Bits("63,16:9"), _signs(60, 61, 59))
    text = "src0_sel=50:48 src1_sel=58:56"
    if base.name == "vopc":
        fields["sdst"] = scalar("46:40")
    else:
        text = f"clamp=45 omod=47:46 dst_sel=42:40 dst_unused=44:43 {text}"
    return base.varied("sdwa", {"8:0": 0xF9}, fields, modifiers(text))


def _dual_issue() -> list[Format]:
    """Each half of a pair is a format of its own. `vopd3` has three sources and signs."""
    short_x = {"vdst": vector("63:56"), "src0": source("8:0"), "src1": vector("16:9")}
    short_y = {"vdst": vector("55:49", 2), "src0": source("40:32"), "src1": vector("48:41")}
    long_x = _long_half("71:64", "8:0", "55:48", "63:56", neg=41)
    long_y = _long_half("95:88", "40:32", "79:72", "87:80", neg=44)
    return [
        define("vopd.x", 8, {"31:26": 0x32}, "25:22", short_x),
        define("vopd.y", 8, {"31:26": 0x32}, "21:17", short_y),
        define("vopd.x3", 12, {"31:24": 0xCF}, "23:18", long_x),
        define("vopd.y3", 12, {"31:24": 0xCF}, "17:12", long_y, "bitop3=87:80"),
    ]


def _long_half(vdst: str, src0: str, src1: str, src2: str, neg: int) -> dict[str, Field]:
    return {
        "vdst": vector(vdst),
        "src0": source(src0, neg=neg),
        "src1": vector(src1, neg=neg + 1),
        "src2": vector(src2, neg=neg + 2),
        "ssrc2": scalar(src2),
    }
