"""One HTML page that needs no other file and runs no script."""

from collections.abc import Sequence
from importlib.resources import files

from gemmsmith.emu.loading.names import source_name
from gemmsmith.report import charts, lds, summary
from gemmsmith.report.markup import Child, Markup, element
from gemmsmith.timing.advice import STALL_NAMES
from gemmsmith.timing.core import Stall
from gemmsmith.timing.estimate import Estimate

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_LONGEST_LINE = 300


def page(estimates: Sequence[Estimate]) -> str:
    """A column for each estimate. Like sections stand side by side."""
    columns = [_sections(estimate, f"k{number}") for number, estimate in enumerate(estimates)]
    cells = [section for row in zip(*columns, strict=True) for section in row]
    verdict = [summary.comparison(*estimates)] if len(estimates) == 2 else []
    head = element(
        "head",
        _HEAD,
        element("title", "Profile of ", " and ".join(each.kernel for each in estimates)),
        element("style", Markup(files(__package__).joinpath("page.css").read_text("utf-8"))),
    )
    body = element(
        "body",
        (element("p", text, class_="verdict") for text in verdict),
        element("main", cells, style=f"--columns: {len(estimates)}"),
    )
    return f"<!doctype html>\n{element('html', head, body, lang='en')}\n"


def _sections(estimate: Estimate, prefix: str) -> list[Markup]:
    facts, looped = summary.facts(estimate).items(), estimate.has_loop
    overview = element(
        "header",
        element("h1", source_name(estimate.kernel)),
        element("p", estimate.code.name, class_="note"),
        element("p", summary.headline(estimate), class_="headline"),
        element("dl", *([element("dt", name), element("dd", text)] for name, text in facts)),
    )
    return [
        overview,
        _section(
            "Main loop by unit" if looped else "Instructions by unit",
            f"{'One steady iteration' if looped else 'Straight code'} of one wave. "
            "Point at a bar for its instruction.",
            charts.timeline(estimate),
        ),
        _section(
            "Longest stalls",
            "Time that a wave waits while its matrix unit is idle.",
            _stalls(estimate, prefix),
        ),
        _section("Use of each part", "Over a workgroup's life.", charts.utilisation(estimate)),
        _section(
            "Roofline", "The dashed line is the peak at the held clock.", charts.roofline(estimate)
        ),
        _section(
            "Register pressure",
            "Vector (green) and scalar (grey) registers that are live."
            + " The main loop is shaded." * looped,
            charts.pressure(estimate),
        ),
        _section("LDS layout", "Where each instruction first reaches.", lds.layout(estimate)),
        _section(
            "Assembly",
            "What a typical workgroup executes, shaded by stall."
            + " A bar marks the main loop." * looped,
            element("div", _listing(estimate, prefix), class_="listing"),
        ),
    ]


def _section(title: str, note: str, content: Child) -> Markup:
    return element("section", element("h2", title), element("p", note, class_="note"), content)


def _stalls(estimate: Estimate, prefix: str) -> Markup:
    rows = [
        element(
            "tr",
            element("td", f"{stall.share:.1%}", class_="number"),
            element("td", element("a", summary.place(stall), href=f"#{prefix}-{stall.address:x}")),
            element(
                "td",
                element("code", stall.text),
                element("div", f"{stall.reason.capitalize()}. {stall.advice}", class_="note"),
            ),
        )
        for stall in estimate.stalls()
    ]
    return element("table", rows, class_="stalls") if rows else element("p", "None worth listing.")


def _listing(estimate: Estimate, prefix: str) -> Markup:
    source = estimate.code.assembly.split("\n") if estimate.code.assembly else []
    traced, stalls = estimate.sampled.typical, estimate.stall_cycles
    first, last = traced.trace.loop.iterations[-1]
    in_loop = set(traced.trace.steps["op"][first : last + 1].tolist() * estimate.has_loop)
    totals, runs = stalls.sum(axis=1), traced.trace.executions / estimate.occupancy.waves
    titles = ("runs", "stalled cycles", "line" if source else "address", "")
    rows = [element("tr", (element("th", title) for title in titles))]
    for row, op in sorted(enumerate(traced.ops), key=lambda each: each[1].inst.address):
        address, text = op.inst.address, str(op.inst)
        number = estimate.code.line_at(address) if source else None
        if number and number <= len(source):
            # The user's own line has names and comments; a macro's needs the instruction beside it.
            own = source[number - 1].strip()[:_LONGEST_LINE]
            text = own if own.startswith(op.inst.mnemonic) else f"{text}  <- {own}"
        marks = {"id": f"{prefix}-{address:x}"} | ({"class": "loop"} if row in in_loop else {})
        if stalled := totals[row] >= 0.5:
            marks["style"] = f"--heat: {(totals[row] / totals.max()) ** 0.5:.2f}"
            marks["title"] = STALL_NAMES[Stall(int(stalls[row].argmax()))]
        cells = (
            f"{round(runs[row], 2):,g}",
            f"{totals[row]:,.0f}" if stalled else "",
            str(number or f"{address:#x}"),
            text,
        )
        rows.append(element("tr", (element("td", cell) for cell in cells), **marks))
    return element("table", rows)
