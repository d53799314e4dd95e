"""Changed bytes seldom get past a parser of text, so most changes are to whole values."""

import json
import random
import re
from contextlib import suppress

import atheris

_TOKEN = re.compile(rb'("[^"\n]*"|-?\d[\w.]*|[\w.]+|\n)')
_EDGES = [b"%d" % n for n in (-1, 0, 1, 2, 3, 255, 65536, 2**31 - 1, 2**32, 2**64, 10**400)]
_EDGES += [b"", b"1e308", b"1e-9", b"nan", b"NaN", b"null", b"true", b"[]", b"{}", b'""']
_EDGES += [b'"\\u0000"', b"9" * 5000, b"x" * 300, "²".encode()]
_VALUES = [-1, 0, 1, 2, 3, 65536, 2**31, 2**64, 0.0, 1e308, 1e-300, True, False, [], {}]
_VALUES += ["", "\0", "\ud800", "..", "x" * 300, "f64", "i8", "i32", "mxfp6", "NT", "pointers"]


def mutate(seeds, data, most, seed):
    draw = random.Random(seed)
    if draw.random() < 0.6:  # The corpus soon holds little but inputs that are refused.
        data = draw.choice(seeds)[:most]
    if b"\0" in data or draw.random() < 0.2:
        return atheris.Mutate(data, most)
    if draw.random() < 0.8:
        with suppress(ValueError, RecursionError, IndexError):
            return _in_json(json.loads(data), draw)[:most]
    return _in_text(data, draw)[:most]


def _in_text(data, draw):
    is_by_line = draw.random() < 0.25
    parts = data.splitlines(keepends=True) if is_by_line else _TOKEN.split(data)
    places = range(len(parts)) if is_by_line else range(1, len(parts), 2)
    for place in draw.sample(places, min(draw.choice([1, 1, 2]), len(places))):
        other = parts[draw.choice(places)]
        odd = draw.choice([b"", other + parts[place]] if is_by_line else _EDGES)
        parts[place] = draw.choice([other, odd])
    return b"".join(parts)


def _places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from _places(node[key])


def _in_json(document, draw):
    """Drop a value, or replace it by another of its type."""
    places = list(_places(document))
    # By depth first, or long lists would take all the changes.
    owner, key = draw.choice(
        draw.choice([places, [each for each in places if each[0] is document]])
    )
    others = [(name, node[name]) for node, name in places] + [(key, each) for each in _VALUES]
    alike = [(name, value) for name, value in others if type(value) is type(owner[key])]
    pool = draw.choice([alike, [each for each in alike if each[0] == key], None])
    if pool:
        owner[key] = json.loads(json.dumps(draw.choice(pool)[1]))
    else:
        del owner[key]
    return json.dumps(document).encode()
