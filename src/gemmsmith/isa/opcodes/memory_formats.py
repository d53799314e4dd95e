"""Encodings of memory and graphics instructions, by generation (9 to 12)."""

from gemmsmith.isa.opcodes.fields import Format, define, immediate, scalar, vector

_SEGMENTS = ("flat", "scratch", "global")
_POLICY = "th=54:52 scope=51:50 nv=7"


def memory_formats(generation: int) -> list[Format]:
    """Scalar memory, LDS, buffer, flat and image encodings."""
    formats = [_smem(generation), _ds(generation)]
    if generation >= 12:
        return [*formats, *_vbuffer(), *_vflat(), *_vimage()]
    return [*formats, *_buffer(generation), *_flat(generation), _image(generation)]


def graphics_formats(generation: int) -> list[Format]:
    """Exports and interpolation, which compute kernels do not use."""
    sources = {f"src{i}": vector(f"{39 + 8 * i}:{32 + 8 * i}") for i in range(4)}
    export = define(
        "export",
        8,
        {"31:26": 0x31 if generation == 9 else 0x3E},
        "25",
        {"target": immediate("9:4"), **sources},
        "done=11 compr=10 vm=12 row_en=13",
    )
    attr = immediate("15:8")
    if generation <= 10:
        fields = {"vdst": vector("25:18"), "src0": vector("7:0"), "attr": attr}
        fields["parameter"] = immediate("1:0")
        marks = {"31:26": 0x35 if generation == 9 else 0x32}
        return [export, define("interp", 4, marks, "17:16", fields)]
    fields = {"vdst": vector("7:0", high=14)}
    for i, bits in enumerate(("39:32", "48:41", "57:50")):
        fields[f"src{i}"] = vector(bits, neg=61 + i, high=11 + i)
    waits = "wait_vdst=19:16 wait_va_vdst=19:16 wait_vm_vsrc=23"
    return [
        export,
        define(
            "interp", 8, {"31:24": 0xCD}, "22:16", fields, "clamp=15 op_sel=14:11 wait_exp=10:8"
        ),
        define("ldsdir", 4, {"31:24": 0xCE}, "21:20", {"vdst": vector("7:0"), "attr": attr}, waits),
    ]


def _smem(generation: int) -> Format:
    offset = "55:32" if generation >= 12 else "52:32"
    fields = {
        "sdata": scalar("12:6"),
        "saddr": scalar("5:0", 2),
        "soffset": scalar("63:57"),
        "count": immediate("12:6"),
        "offset": immediate(offset),
    }
    policy = {
        9: "glc=16",
        10: "glc=16 dlc=14",
        11: "glc=14 dlc=13",
        12: "scale_offset=56 th=24:23 scope=22:21 nv=20",
    }[generation]
    marks = {"31:26": 0x30 if generation == 9 else 0x3D}
    opcode = "18:13" if generation >= 12 else "25:18"
    return define("smem", 8, marks, opcode, fields, f"offset={offset} {policy}")


def _ds(generation: int) -> Format:
    acc = {"acc": 25} if generation == 9 else {}
    fields = {
        "vdst": vector("63:56", 1, **acc),
        "vaddr": vector("39:32", 1, **acc),
        "data": vector("47:40", 1, **acc),
        "data1": vector("55:48", 1, **acc),
    }
    opcode, gds = ("24:17", 16) if generation == 9 else ("25:18", 17)
    text = f"offset=15:0 offset0=7:0 offset1=15:8 gds={gds}"
    return define("ds", 8, {"31:26": 0x36}, opcode, fields, text)


def _buffer(generation: int) -> list[Format]:
    fields = {
        "vdata": vector("47:40", acc=55),
        "vaddr": vector("39:32"),
        "rsrc": scalar("52:48", 4),
        "soffset": scalar("63:56"),
    }
    address = "idxen=13 offen=12 offset=11:0"
    plain = typed = f"{address} glc=14 slc=54 dlc=15 lds=16 tfe=55"
    if generation == 9:
        plain = f"{address} glc=14 sc0=14 slc=17 nt=17 scc=15 sc1=15 lds=16 tfe=55"
        typed = f"{address} glc=14 sc0=14 slc=54 nt=54 scc=53 sc1=53"
    elif generation == 11:
        plain = typed = "idxen=55 offen=54 offset=11:0 glc=14 slc=12 dlc=13 tfe=53"
    typed_opcode = "53,18:16" if generation == 10 else "18:15"
    return [
        define(
            "buffer", 8, {"31:26": 0x38}, "24:18" if generation == 9 else "25:18", fields, plain
        ),
        define("tbuffer", 8, {"31:26": 0x3A}, typed_opcode, fields, f"format=25:19 {typed}"),
    ]


def _flat(generation: int) -> list[Format]:
    fields = {
        "vdst": vector("63:56", acc=55),
        "vaddr": vector("39:32", sve=55 if generation == 11 else 13),
        "data": vector("47:40", acc=55),
        "saddr": scalar("54:48"),
    }
    text = {
        9: "offset=12:0 glc=16 sc0=16 slc=17 nt=17 scc=25 sc1=25 lds=13",
        10: "offset=11:0 glc=16 slc=17 dlc=12 lds=13",
        11: "offset=12:0 glc=14 slc=15 dlc=13",
    }[generation]
    segment = "17:16" if generation == 11 else "15:14"
    return [
        define(name, 8, {"31:26": 0x37, segment: number}, "24:18", fields, text)
        for number, name in enumerate(_SEGMENTS)
    ]


def _image(generation: int) -> Format:
    fields = {
        "vdata": vector("47:40", acc=16),
        "vaddr": vector("39:32"),
        "rsrc": scalar("52:48", 4),
        "sampler": scalar("62:58" if generation == 11 else "57:53", 4),
    }
    text = {
        9: "unorm=12 glc=13 slc=25 scc=7 a16=15 tfe=16 lwe=17 da=14 d16=63",
        10: "dim=5:3 unorm=12 glc=13 slc=25 dlc=7 r128=15 a16=62 tfe=16 lwe=17 d16=63",
        11: "dim=4:2 unorm=7 glc=14 slc=12 dlc=13 r128=15 a16=16 tfe=53 lwe=54 d16=17",
    }[generation]
    opcode = "25:18" if generation == 11 else "0,24:18"
    return define("image", 8, {"31:26": 0x3C}, opcode, fields, f"dmask=11:8 {text}")


def _vbuffer() -> list[Format]:
    fields = {
        "vdata": vector("39:32"),
        "vaddr": vector("71:64"),
        "rsrc": scalar("47:41"),
        "soffset": scalar("6:0"),
    }
    text = f"idxen=63 offen=62 offset=95:72 {_POLICY} tfe=22"
    return [
        define("tbuffer", 12, {"31:26": 0x31, "21:18": 8}, "17:14", fields, f"format=61:55 {text}"),
        define("buffer", 12, {"31:26": 0x31}, "21:14", fields, text),
    ]


def _vflat() -> list[Format]:
    fields = {
        "vdst": vector("39:32"),
        "vaddr": vector("71:64", sve=49),
        "data": vector("62:55"),
        "saddr": scalar("6:0"),
    }
    text = f"offset=95:72 scale_offset=48 {_POLICY}"
    return [
        define(name, 12, {"31:24": 0xEC + number}, "21:14", fields, text)
        for number, name in enumerate(_SEGMENTS)
    ]


def _vimage() -> list[Format]:
    groups = {f"group{i}": scalar(f"{70 + 8 * i}:{64 + 8 * i}") for i in range(4)}
    fields = {"vdata": vector("39:32"), "vaddr": vector("71:64"), "rsrc": scalar("47:41")}
    sampled = {**fields, "sampler": scalar("61:55")}
    shape, tail = "dmask=25:22 dim=2:0", f"{_POLICY} r128=4 a16=6"
    sample_text = f"{shape} unorm=13 {tail} tfe=3 lwe=40 d16=5"
    return [
        define("tensor", 12, {"31:26": 0x34, "21:15": 0x62}, "14", groups, f"{_POLICY} r128=4"),
        define("image", 12, {"31:26": 0x34}, "21:14", fields, f"{shape} {tail} tfe=55 d16=5"),
        define("image.sample", 12, {"31:26": 0x39}, "21:14", sampled, sample_text),
    ]
