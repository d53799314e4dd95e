"""The operands and modifiers of an instruction, from text."""

import re

from gemmsmith.asm.expressions import NAME, Symbols, Unresolved
from gemmsmith.ir.program import Address, Label, Operand
from gemmsmith.ir.registers import BANK_SIZE, SPECIAL_NAMES, TTMP, File, Reg, Symbol

_FILES = {"v": File.VGPR, "s": File.SGPR, "a": File.AGPR, "acc": File.AGPR, "ttmp": File.SGPR}
_SIZES = {"s": 106, "ttmp": TTMP.size}
_REGISTER = re.compile(
    r"(?P<before>(?:-|\||neg\(|abs\(|sext\()*)"
    rf"(?:(?P<file>{'|'.join(_FILES)})(?:(?P<number>\d+)|\[(?P<range>[^\]]*)\])"
    rf"|(?P<special>{'|'.join(SPECIAL_NAMES)}))"
    r"(?P<after>(?:\.[lh])?[|)]*)"
)
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
_KEYWORD = re.compile(
    r"off|null|scc|vccz|execz|lds_direct|(src|flat_scratch|xnack_mask|tba|tma)(_\w+)?"
    r"|(shared|private)_(base|limit)"
)
_FLAGS = re.compile(
    r"(no)?(offen|idxen|addr64|glc|slc|dlc|lds|tfe|nt|nv|sc[01]|gds|clamp|scale_offset"
    r"|matrix_[ab]_reuse)"
)
_MODIFIER = re.compile(r"(\w+):(.*)")
_CALL = re.compile(r"(\w+)\((.*)\)")
_LITERAL_COUNTS = re.compile(r"(?:(?:\w+cnt|depctr_\w+)\((?:0|[1-9]\d?)\)[ &]*)+")
_SIMPLE_LIST = re.compile(r"[\[(][^\])]*[,\[(]")
_BRACKETED = re.compile(r"[\[\]()]|,|[^\[\](),]+")
_WORD_BREAK = re.compile(r"(?<=[\w\])|'])\s+(?=[\w.$])")
_CONSTANT_MODIFIERS = ("lit", "lit64", "neg", "abs", "sext")

Parsed = tuple[tuple[Operand, ...], tuple[str, ...]]


class BadOperand(Exception):
    def __init__(self, reason: str, text: str) -> None:
        super().__init__(reason)
        self.text = text


def _pieces(text: str) -> list[str]:
    """The text between commas, leaving alone those in brackets."""
    if not _SIMPLE_LIST.search(text):
        return text.split(",")
    pieces, depth = [""], 0
    for token in _BRACKETED.findall(text):
        depth += (token in "[(") - (token in "])")
        if token == "," and depth <= 0:
            pieces.append("")
        else:
            pieces[-1] += token
    return pieces


def _words(piece: str) -> list[str]:
    """Operands and modifiers that only spaces part, each with its own spaces taken out."""
    words: list[str] = []
    for part in _WORD_BREAK.split(piece):
        last = words[-1] if words else ""
        unclosed = last.count("[") + last.count("(") > last.count("]") + last.count(")")
        if unclosed or (last.endswith("|") and last.count("|") % 2):
            words[-1] += "".join(part.split())
        else:
            words.append("".join(part.split()))
    return words


class OperandReader:
    """Remembers what each piece of text meant, until a symbol changes."""

    def __init__(self, symbols: Symbols, vectors: int = BANK_SIZE) -> None:
        """`vectors` is how many of those registers an operand may number."""
        self.symbols = symbols
        self.sizes = _SIZES | {"v": vectors}
        self.labels: set[str] = set()
        """Every name that an operand left to the assembler."""
        self._known: dict[str, Parsed] = {}
        self._changes = 0

    def read(self, text: str) -> Parsed:
        if self._changes != self.symbols.changes:
            self._known, self._changes = {}, self.symbols.changes
        known = self._known
        if parsed := known.get(text):
            return parsed
        operands: tuple[Operand, ...] = ()
        modifiers: tuple[str, ...] = ()
        is_settled = True
        for piece in _pieces(text) if text else ():
            if (parsed := known.get(piece)) is None:
                parsed = self._piece(piece)
                is_settled &= piece in known
            operands += parsed[0]
            modifiers += parsed[1]
        if is_settled:
            known[text] = operands, modifiers
        return operands, modifiers

    def counts(self, text: str) -> Parsed:
        """The operand of a wait or a hint: a number, or fields such as `vmcnt(0) & lgkmcnt(n)`."""
        if _LITERAL_COUNTS.fullmatch(text):
            return (text,), ()
        if (value := self.symbols.value_of(text)) is not None:
            return (value,), ()
        fields = re.sub(r"(\w+)\s*\(((?:[^()]|\([^()]*\))*)\)", self._call, text)
        return (fields,), ()

    def _piece(self, piece: str) -> Parsed:
        operands: list[Operand] = []
        modifiers = []
        for place, word in enumerate(_words(piece.strip())):
            if match := _MODIFIER.fullmatch(word):
                modifiers.append(f"{match[1]}:{self._values(match[2])}")
            elif _FLAGS.fullmatch(word) or (word == "scc" and place):
                modifiers.append(word)
            elif word:
                operands.append(self._operand(word))
        parsed = tuple(operands), tuple(modifiers)
        if not any(isinstance(each, Label | Address) for each in operands):
            self._known[piece] = parsed  # A name with no value may yet be given one.
        return parsed

    def _values(self, text: str) -> str:
        """A value or a list of them, with every expression that has a value replaced by it."""
        if text[:1] == "[":
            return f"[{','.join(map(self._value, _pieces(text[1:-1])))}]"
        return self._value(text)

    def _value(self, text: str) -> str:
        value = self.symbols.value_of(text.strip())
        return text.strip() if value is None else str(value)

    def _call(self, call: re.Match[str]) -> str:
        return f"{call[1]}({', '.join(map(self._value, _pieces(call[2])))})"

    def _operand(self, word: str) -> Operand:
        if match := _REGISTER.fullmatch(word):
            return self._register(match)
        if word[0] == "[" and word[-1] == "]":
            return self._register_list(word)
        if _FLOAT.fullmatch(word):
            return float(word)
        if _KEYWORD.fullmatch(word) or _FLOAT.fullmatch(word.strip("-|")):
            return word
        if (value := self.symbols.value_of(word)) is not None:
            return value
        if call := _CALL.fullmatch(word.lstrip("-")):
            return word if call[1] in _CONSTANT_MODIFIERS else self._call(call)
        if NAME.fullmatch(word) and word != ".":
            self.labels.add(word)
            return Label(word)
        names = tuple(name for name in NAME.findall(word) if name not in self.symbols.values)
        self.labels.update(names)
        return Address(word, names)

    def _register(self, match: re.Match[str]) -> Reg:
        form = f"{match['before']}{{}}{match['after']}" if match["before"] or match["after"] else ""
        if match["special"]:
            return SPECIAL_NAMES[match["special"]]._replace(form=form)
        prefix, symbol = match["file"], None
        first, _, last = (match["number"] or match["range"]).partition(":")
        try:
            start = int(first[:9]) if match["number"] else self.symbols.evaluate(first)
            end = self.symbols.evaluate(last) if last else start
        except Unresolved as unresolved:
            raise BadOperand(f"{unresolved}, in a register's number", unresolved.name) from None
        count = self.sizes.get(prefix, BANK_SIZE)
        # Only the first register is encoded, so a run may reach into the next bank.
        if not 0 <= start <= end < start + 32 or (start if prefix == "v" else end) >= count:
            reason = f"{prefix}[{start}:{end}] is not a run of registers from 0 to {count - 1}"
            raise BadOperand(reason, match[0])
        if prefix == "ttmp":
            return Reg(File.SGPR, TTMP.start + start, end - start + 1, form=form)
        if name := NAME.search(first):
            symbol = Symbol(name[0], self.symbols.values.get(name[0], 0))
        return Reg(_FILES[prefix], start, end - start + 1, None, symbol, form)

    def _register_list(self, word: str) -> Operand:
        matches = [_REGISTER.fullmatch(each) for each in _pieces(word[1:-1])]
        registers = [self._register(match) for match in matches if match]
        if len(registers) == len(matches):
            whole = registers[0]._replace(size=len(registers))
            if sum(each.mask for each in registers) == whole.mask:
                return whole
        return word
