"""Learning one opcode's operands and modifiers from how LLVM's text answers changed bits."""

import re
from collections.abc import Callable, Iterator, Mapping

from gemmsmith.isa.opcodes.fields import Field, Format
from tools.opcodes.llvm_mc import PADDING

Answers = Mapping[int, str | None]

_PROBE_REGISTER = 8
_INLINE_ONE = 242
_TOKEN = re.compile(r"(?:[^\s,\[(]|\[[^\]]*\]|\([^)]*\))+")
_REGISTER = re.compile(r"\[?([vsa])(?:(\d+)|\[(\d+):(\d+)\])(\.l)?(?:, .*)?\]?")
_CONSTANT_TYPES = {0x3C00: "f16", 0x3F80: "bf16", 0x3FF0 << 48: "b64"}
_FILES = {"scalar": "s", "vector": "va", "source": "sva", "sdwa": "sv"}
_SPELLINGS = {
    "mul": "omod",
    "div": "omod",
    "quad_perm": "dpp_ctrl",
    "row_newbcast": "dpp_ctrl",
    "row_share": "dpp_ctrl",
}
_FLAG_SIGNS: dict[str, Callable[[str], bool]] = {
    "neg": lambda token: token.startswith("-"),
    "abs": lambda token: token.startswith("|"),
    "sext": lambda token: token.startswith("sext("),
    "high": lambda token: token.endswith(".h"),
    "acc": lambda token: token.startswith("a"),
    "sve": lambda token: token == "off",
}


def tokens(form: Format, text: str | None) -> list[str]:
    """The mnemonic, operands and modifiers of LLVM's text; of one half, for a dual-issue pair."""
    if text is None:
        return []
    if form.encoding == "vopd":
        text = text.split("::")[-1 if form.variant.startswith("y") else 0]
    return _TOKEN.findall(re.sub(r"/\*.*?\*/|;.*", "", text))


def probes(form: Format, base: int) -> Iterator[int]:
    """The variations of a valid encoding that `Opcode` needs answers for."""
    yield base
    for field in form.fields.values():
        yield _moved(field, base)
        yield from (base ^ 1 << bit for bit in field.flags.values())
        if field.kind == "immediate":
            yield base ^ 1 << field.bits.positions[-1]
    for bits in form.modifiers.values():
        yield from (base ^ 1 << bit for bit in _telling(bits.positions))


def constant_probes(form: Format, base: int) -> dict[str, int]:
    """For each field that can hold a constant, the encoding with 1.0 in it."""
    codes = {"source": _INLINE_ONE, "sdwa": _INLINE_ONE | 0x100, "scalar": _INLINE_ONE}
    return {
        name: base & ~field.bits.mask | field.bits.place(codes[field.kind])
        for name, field in form.fields.items()
        if field.kind in codes and len(field.bits.positions) >= 8 and name != "sdst"
    }


class Opcode:
    """One opcode, seen through LLVM's answers."""

    def __init__(self, form: Format, base: int, answers: Answers, constants: Answers) -> None:
        self.form, self.base = form, base
        self.answers, self.constants = answers, constants
        self.tokens = tokens(form, answers[base])

    def operands(self) -> list[str]:
        """The table's entries for the operands, in printed order."""
        found: dict[int, str] = {}
        names = {key.partition(".")[0] for key in self.form.modifiers}
        fields = sorted(self.form.fields.items(), key=lambda item: item[1].kind == "immediate")
        for name, field in fields:
            moved = self._after(_moved(field, self.base))
            changed = [place for place in self._changes(moved) if moved[place] != "off"]
            if not changed or (place := changed[0]) in found:
                continue
            if field.kind != "immediate":
                if entry := self._register(name, field, place, moved[place]):
                    found[place] = entry
            elif _modifier_name(moved[place]) not in names and not _REGISTER.search(moved[place]):
                top = self._after(self.base ^ 1 << field.bits.positions[-1])
                found[place] = name + ":signed" * "".join(top[place : place + 1]).startswith("-")
        for place, token in enumerate(self.tokens):
            if token in ("vcc", "vcc_lo"):
                found[place] = "vcc*2" if token == "vcc" else "vcc"
            elif token in (hex(PADDING), hex(PADDING & 0xFFFF)):
                found[place] = "literal"
            elif token == hex(PADDING << 32 | PADDING):
                found[place] = "literal*2"
        return [found[place] for place in sorted(found)]

    def modifiers(self) -> list[str]:
        """The table's entries for the modifiers."""
        entries = []
        for key, bits in self.form.modifiers.items():
            name = key.partition(".")[0]
            before = _spelled(self.tokens, name)
            flipped = [self._after(self.base ^ 1 << bit) for bit in _telling(bits.positions)]
            after = [_spelled(each, name) if each else before for each in flipped]
            changes = [text for text in after if text != before]
            if key != name and len(changes) < len(after):
                continue
            if name in ("op_sel", "op_sel_hi", "neg_lo", "neg_hi", "neg"):
                if changes:
                    entries.append(key + _list_layout(before, after, bits.read(self.base)))
            elif changes or before:
                entries.append(key + ":signed" * (":-" in after[-1]))
        return entries

    def _after(self, word: int) -> list[str]:
        changed = tokens(self.form, self.answers[word])
        return changed if changed[:1] == self.tokens[:1] else []

    def _changes(self, changed: list[str]) -> list[int]:
        pairs = zip(changed, [*self.tokens, ""], strict=False)
        return [place for place, (new, old) in enumerate(pairs) if new != old]

    def _register(self, name: str, field: Field, place: int, token: str) -> str | None:
        register = _REGISTER.fullmatch(token)
        if not register or register[1] not in _FILES[field.kind]:
            return None
        first = int(register[2] or register[3])
        if first & ~1 != _PROBE_REGISTER:
            return None
        width = int(register[4]) - first + 1 if register[4] else 1
        if token.startswith("["):
            width = 1  # the rest of a list of image addresses has no field of its own here
        entry = name + (f"*{width}" if width > 1 else "") + self._constant_type(name, place)
        if register[1] == "a":
            return entry + "+agpr"
        for flag, bit in field.flags.items():
            flipped = self._after(self.base ^ 1 << bit)
            # Where a scratch instruction has no `sve`, that bit is `lds`.
            if flipped[place:] and _FLAG_SIGNS[flag](flipped[place]) and "lds" not in flipped:
                entry += f"+{flag}"
        return entry

    def _constant_type(self, name: str, place: int) -> str:
        word = constant_probes(self.form, self.base).get(name)
        text = self.constants[word] if word else None
        values = {int(value) for value in re.findall(r"Imm:(\d+)", text or "")}
        for bits, kind in _CONSTANT_TYPES.items():
            if bits in values:
                as_integer = "0x3c00" in tokens(self.form, text)[place : place + 1]
                return ":i16" if as_integer else f":{kind}"
        return ""


def _moved(field: Field, base: int) -> int:
    if field.kind == "immediate":
        return base ^ field.bits.place(1)
    return base & ~field.bits.place(0x7F) | field.bits.place(_PROBE_REGISTER // field.scale)


def _telling(positions: list[int]) -> list[int]:
    """Enough of a modifier's bits to tell whether it exists, its layout and its sign."""
    return positions if len(positions) <= 4 else [positions[0], positions[-1]]


def _modifier_name(token: str) -> str:
    name = token.partition(":")[0]
    return _SPELLINGS.get(name, name)


def _spelled(words: list[str], name: str) -> str:
    return next((token for token in words[1:] if _modifier_name(token) == name), "")


def _list_layout(before: str, after: list[str], value: int) -> str:
    """Which bit each place of a list such as `op_sel:[0,1,0]` shows, and `!` if ones are quiet."""
    length = max(text.count(",") + 1 for text in (before, *after) if text)
    layout = ["-"] * length
    shown = re.findall(r"[\[,](\d)", before) or ["1" if value & 1 else "0"] * length
    for bit, text in enumerate(after):
        if text != before:
            digits = re.findall(r"[\[,](\d)", text) or ["0" if value >> bit & 1 else "1"] * length
            layout[next(i for i in range(length) if digits[i] != shown[i])] = str(bit)
    ones_are_quiet = bool(before) != bool(value & 1)
    return f":{''.join(layout)}" + "!" * ones_are_quiet
