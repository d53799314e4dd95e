"""HTML and SVG elements. A plain string is always escaped, so a user's text stays text."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    """What `element` made, and so is not escaped again."""


Child = str | Iterable[str]


def element(tag: str, *children: Child, **attributes: str | float) -> Markup:
    """`class_` stands for `class`, and other underscores for hyphens."""
    spelled = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_value(value)}"'
        for name, value in attributes.items()
    )
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    inner = "".join(part if isinstance(part, Markup) else escape(part) for part in parts)
    return Markup(f"<{tag}{spelled}>{inner}</{tag}>")


def _value(value: str | float) -> str:
    return escape(value) if isinstance(value, str) else f"{round(value, 2):g}"


WIDTH = 720
"""Of every chart, in its own units."""


def chart(height: float, title: str, *children: Child) -> Markup:
    return element("svg", *children, viewBox=f"0 0 {WIDTH} {height}", role="img", aria_label=title)


def box(x: float, y: float, width: float, height: float, style: str, tip: str = "") -> Markup:
    title = [element("title", tip)] if tip else []
    return element("rect", title, x=x, y=y, width=max(width, 0.4), height=height, class_=style)


def label(x: float, y: float, text: str, anchor: str = "start") -> Markup:
    return element("text", text, x=x, y=y, text_anchor=anchor)


def line(points: Iterable[tuple[float, float]], style: str) -> Markup:
    return element("polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points), class_=style)


def axis(left: float, right: float, y: float, extent: float, unit: str) -> list[Markup]:
    """A horizontal scale from 0 to `extent`."""
    step = next(
        digit * 10**power
        for power in range(20)
        for digit in (1, 2, 5)
        if digit * 10**power * 8 >= extent
    )
    parts = [line([(left, y), (right, y)], "rule"), label(left - 12, y + 15, unit, "end")]
    for tick in range(0, int(extent) + 1, step):
        x = left + (right - left) * tick / max(extent, 1)
        parts += [line([(x, y), (x, y + 4)], "rule"), label(x, y + 15, f"{tick:,}", "middle")]
    return parts
