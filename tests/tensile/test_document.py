"""The YAML reader: declared types, lines, and files that are made to exhaust it."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmsmith.errors import GemmsmithError
from gemmsmith.tensile.document import parse_document, read_document


def value(text):
    return parse_document(f"Key: {text}", "f.yaml").need("Key")


@pytest.mark.parametrize(
    ("text", "kind", "wanted"),
    [
        ('"False"', "flag", False),
        ("'0'", "flag", False),
        ("TRUE", "flag", True),
        ("010", "integer", 10),
        ("0x10", "integer", 16),
        ('"32"', "integer", 32),
        ("32.0", "integer", 32),
        ("True", "integer", 1),
        ("1e3", "number", 1000),
        ("no", "text", "no"),
        ("0049", "text", "0049"),
        ("4.30", "text", "4.30"),
        ("'null'", "text", "null"),
        ("~", "text", ""),
        ("!!python/name:os.getcwd x", "text", "x"),
    ],
)
def test_a_scalar_is_read_as_the_type_asked_for(text, kind, wanted):
    assert getattr(value(text), kind)() == wanted


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("2", "flag"),
        ("1.5", "integer"),
        ("9" * 5000, "integer"),
        ("[1]", "text"),
        ("nan", "number"),
    ],
    ids=lambda each: each[:8],
)
def test_another_type_is_refused_with_its_place(text, kind):
    with pytest.raises(GemmsmithError, match=r"^f.yaml:1: Key has .{1,50} where it needs"):
        getattr(value(text), kind)()


def test_a_value_has_the_line_of_its_key_and_an_item_its_own():
    node = parse_document("# note\nA:\n  - 1\n\n  - 2\n", "f", first_line=11).need("A")
    assert [node.line, *(item.line for item in node.items())] == [12, 13, 15]


def test_aliases_and_merges():
    text = "a: &x {p: 1, q: [2]}\nb: *x\nc: {q: [3], <<: *x}\nd: {<<: [*x], p: 4}"
    entries = parse_document(text, "f").entries()
    found = [(each.need("p").integer(), each.need("q").integers()) for each in entries.values()]
    assert found == [(1, (2,)), (1, (2,)), (1, (3,)), (4, (2,))]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "f").write_bytes("# é\r\nA: 1\r\nB: 2\r\n".encode(encoding))
    node = read_document(tmp_path / "f").need("B")
    assert (node.line, node.integer()) == (3, 2)


def laughs(levels):
    lines = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]" for n in range(1, levels)]
    return "\n".join(["k0: &k0 x", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (laughs(30), r"f:8: .*aliases expand to 2,345,671 values, and the limit is 2,000,000"),
        ("[" * 100_000, "f:1: the limit is 32 levels of nesting"),
        ("- " * 100_000, "32 levels of nesting, and lists and maps have 33 here"),
        ("k0: &k0 []\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}]\n" for n in range(40)), "f:32: "),
        ("a: &a [*a]", r"\*a names nothing"),
        ("a: 1\n---\nb: 2", "f:3: a second YAML document"),
        ("a:\n\t- 1", "f:2: this is not valid YAML"),
        ("a: 1\nb: \0", "f:2: this is not valid YAML"),
        ("[1]: 2", "a key must be a name"),
    ],
    ids=lambda each: each[:12],
)
def test_refusals(text, message):
    with pytest.raises(GemmsmithError, match=message):
        parse_document(text, "f")


def plain(node):
    if node.is_map:
        return {key: plain(each) for key, each in node.entries().items()}
    return [plain(each) for each in node.items()] if node.is_list else node.text()


WORDS = st.sampled_from(["", "a", "1", "null", "a: b", "- ", "#", "[", "*a", "'", "a\nb"])


@settings(max_examples=40)
@given(
    st.recursive(
        WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=8
    ),
    st.booleans(),
)
def test_it_reads_what_pyyaml_writes(document, flow):
    twice = [document, document]
    assert plain(parse_document(yaml.safe_dump(twice, default_flow_style=flow), "f")) == twice
