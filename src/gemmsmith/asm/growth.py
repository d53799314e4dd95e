"""A quick look at whether assembly can expand at all. Only then must `runaway` measure it."""

import re

FILLS = r"fill|zero|space|skip|nops|org|dcb(?:\.\w)?|ds(?:\.\w)?"
_MAY_GROW = re.compile(
    rf"\.(?:(?:rept?|irpc?|macro|include|incbin)\b"
    rf"|(?:{FILLS}|b?align(?:[wl]|32)?)\b(?![ \t]+\d{{1,4}}[ \t]*(?:,|$))"
    rf"|p2align[wl]?\b(?![ \t]+\d[ \t]*(?:[,;/]|$)))",
    re.IGNORECASE | re.MULTILINE,
)


def may_grow(source: str) -> bool:
    return _MAY_GROW.search(source) is not None
