"""Filling in the header's templates."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from string import Template

from gemmsmith.artifacts.pick import TERMS
from gemmsmith.hip.header.contents import PLANNED, Entry, Group, Member
from gemmsmith.hip.header.printing import cost_terms_in_c, counts_in_c
from gemmsmith.spec.problem import SIZE_LIMIT, Problem, Size

VERSION = 1
_WORDS_IN_A_LINE = 5


def header_text(name: str, groups: Mapping[str, Group], code: bool) -> str:
    """`groups` has each problem by the prefix of its functions."""
    return _Writer(name, groups, code).text()


class _Writer:
    def __init__(self, name: str, groups: Mapping[str, Group], code: bool) -> None:
        self.name, self.groups, self.code = name, groups, code
        self.entries = [entry for group in groups.values() for entry in group.entries]
        self.layouts = list(dict.fromkeys(map(_layout, self.entries)))

    def fill(self, template: str, **values: object) -> str:
        text = (files(__package__) / f"{template}.h.in").read_text(encoding="utf-8")
        return Template(text).substitute(p=self.name, P=self.name.upper(), **values).rstrip()

    def text(self) -> str:
        numbered, numbers = list(enumerate(self.entries)), range(len(self.layouts))
        sections, first = [], 0
        if any(len(group.entries) > 1 for group in self.groups.values()):
            sections.append(self.fill("choice", terms=TERMS, formula=cost_terms_in_c(self.name)))
        for prefix, group in self.groups.items():
            sections.append(self._problem(prefix, group, range(first, first + len(group.entries))))
            first += len(group.entries)
        text = self.fill(
            "frame",
            version=VERSION,
            q=next(iter(self.groups)),
            arch=_string(self.entries[0].record.arch),
            count=len(self.entries),
            clusters=int(any(each.record.cluster_from is not None for each in self.entries)),
            counts=self.fill("counts", **counts_in_c(self.name)),
            structs="\n\n".join(map(self._struct, numbers)),
            union=_lines(f"{self.name}_arguments_{number} as_{number};" for number in numbers),
            code="".join(self._code(*each) for each in numbered if self.code),
            kernels=_lines(f"{self._kernel(*each)}," for each in numbered),
            problems="\n\n".join(sections),
        )
        return text + "\n"

    def _struct(self, number: int) -> str:
        (members, size), tag = self.layouts[number], f"{self.name}_arguments_{number}"
        lines, end = [], 0
        for member in (*members, Member("", "", "", size, 0)):
            if member.offset > end:
                lines.append(f"uint8_t pad_{end}[{member.offset - end}];")
            lines += [_declared(member)] * bool(member.size)
            end = member.offset + member.size
        facts = [f"offsetof({tag}, {member.name}) == {member.offset}" for member in members]
        asserts = (
            f"{self.name.upper()}_ASSERT({each});" for each in (f"sizeof({tag}) == {size}", *facts)
        )
        return "\n".join((f"typedef struct {tag} {{", _lines(lines), f"}} {tag};", *asserts))

    def _code(self, number: int, entry: Entry) -> str:
        """Words, which are aligned as ELF wants, and quicker to compile than bytes."""
        padded = entry.code_object + bytes(-len(entry.code_object) % 8)
        words = [f"{word:#x}," for (word,) in struct.iter_unpack("<Q", padded)]
        starts = range(0, len(words), _WORDS_IN_A_LINE)
        rows = _lines("".join(words[at : at + _WORDS_IN_A_LINE]) for at in starts)
        return f"static const uint64_t {self.name}_code_{number}[] = {{\n{rows}\n}};\n\n"

    def _kernel(self, number: int, entry: Entry) -> str:
        record = entry.record
        second = _string(record.kernels[1]) if record.kernels[1:] else "NULL"
        code = (f"{self.name}_code_{number}", len(entry.code_object)) if self.code else ("NULL", 0)
        return _braced(
            _braced(_string(record.name), second),
            f"\n   {_string(entry.file)}",
            *code,
            f"\n   {_braced(*record.tile)}",
            *(record.threads, record.grid_width, record.multiples.k),
            int(record.batching == "grouped"),
            _braced(*map(int, record.work.sharing)),
            "UINT64_MAX" if record.cluster_from is None else record.cluster_from,
        )

    def _problem(self, prefix: str, group: Group, numbers: range) -> str:
        return self.fill(
            "problem",
            q=prefix,
            computes=re.sub(r"[^\w ,>-]", "_", group.computes, flags=re.ASCII),
            operands=_lines(map(_declared, group.operands)),
            defaults=_lines(_defaults(group)),
            choice=_lines(self._choice(group, numbers)),
            packing=_lines(self._packing(numbers)),
        )

    def _choice(self, group: Group, numbers: range) -> Iterator[str]:
        if len(numbers) == 1:
            yield f"const int kernel = {numbers[0]};"
            return
        yield f"static const {self.name}_cost costs[] = {{"
        for cost in (entry.cost for entry in group.entries):
            assert cost is not None
            work = _braced(*map(int, cost.sharing))
            weights = f"\n     {_braced(*map(repr, cost.weights))}"
            yield f"  {_braced(_braced(*cost.tile), work, cost.units, cost.resident, weights)},"
        yield "};"
        yield f"static const {self.name}_tuned tuned[] = {{"
        # C has no empty arrays. The count below leaves the filler out.
        for size, position in sorted(group.tuned.items()) or [(Size(0, 0, 0), 0)]:
            yield f"  {_braced(_braced(*size), position)},"
        yield "};"
        yield "const uint32_t size[4] = {m, n, k, batch};"
        tables = f"costs, {len(numbers)}, tuned, {len(group.tuned)}"
        yield f"const int position = {self.name}_choose({tables}, size);"
        yield f"const int kernel = position < 0 ? position : {numbers[0]} + position;"

    def _packing(self, numbers: range) -> Iterator[str]:
        for layout in dict.fromkeys(_layout(self.entries[number]) for number in numbers):
            (members, size), target = layout, f"out->as_{self.layouts.index(layout)}"
            yield from (f"case {n}:" for n in numbers if _layout(self.entries[n]) == layout)
            yield from _limits(self.entries[numbers[0]].record.problem)
            for member in members:
                source = PLANNED.get(member.argument, f"operands->{member.name}")
                yield f"  {target}.{member.name} = {source};"
            yield f"  return {size};"


def _layout(entry: Entry) -> tuple[Sequence[Member], int]:
    return entry.members, entry.argument_bytes


def _limits(problem: Problem) -> Iterator[str]:
    """A complex input is addressed in 31 bits. Doubles hold any span, and exactly near that."""
    for operand, rows in ((problem.a, "plan->m"), (problem.b, "plan->n")):
        if operand.format.part:
            lines, length = (rows, "plan->k") if operand.k_contiguous else ("plan->k", rows)
            name, most = operand.name, SIZE_LIMIT * 8 // operand.format.bits
            yield f"  if ((plan->batch - 1.0) * (double)operands->stride_{name} +"
            yield f"      ({lines} - 1.0) * operands->ld{name} + {length} > {most}) return 0;"


def _defaults(group: Group) -> Iterator[str]:
    defaults = {each.name: each.default for each in group.entries[0].record.epilogue.tensors}
    for member in group.operands:
        if (value := defaults.get(member.argument)) and "*" not in member.type:
            literal = repr(value).replace("inf", "INFINITY").replace("nan", "NAN")
            yield f"operands.{member.name} = ({member.type}){literal};"


def _declared(member: Member) -> str:
    return f"{member.type}{'' if member.type.endswith('*') else ' '}{member.name};"


def _braced(*items: object) -> str:
    return "{" + ", ".join(map(str, items)).replace(" \n", "\n") + "}"


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(f"  {line}" for line in lines)


def _string(text: str) -> str:
    escaped = re.sub(
        rb"[^\w ./+-]", lambda found: b"\\%03o" % found[0][0], text.encode(errors="replace")
    )
    return f'"{escaped.decode()}"'
