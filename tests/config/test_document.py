import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tftflow.config.document import MAX_BYTES, parse_document, read_document
from tftflow.config.names import safe_names
from tftflow.errors import TftflowError

_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**70), 2**70)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=20), inner, max_size=3),
    max_leaves=10,
)


@given(st.dictionaries(st.text(max_size=20), _JSON, max_size=4), st.sampled_from([None, 2, "\t"]))
def test_json_reads_as_json(content, indent):
    assert parse_document(json.dumps(content, indent=indent), "c.json").content == content


def test_text_that_yaml_1_1_would_convert_stays_text():
    content = parse_document("a: [NO, on, 02139, 2024-06-01, 1_000, '5', 1e-3]\nno: 1\n2020: true", "c").content
    assert content == {"a": ["NO", "on", "02139", "2024-06-01", "1_000", "5", 0.001], "no": 1, "2020": True}


def test_aliases_merges_and_lines():
    document = parse_document("a: &x {p: 1, q: 2}\nb:\n  <<: *x\n  q:\n    - 3\n    - 4\n", "c")
    assert document.content["b"] == {"p": 1, "q": [3, 4]}
    assert [document.line_of(key) for key in [("b", "q", 1), ("b", "p"), ("c",)]] == [6, 2, None]


def test_an_anchors_name_may_be_used_again_and_keys_are_text():
    content = parse_document("a: &x 1\nb: &x <<\nnull: *x\n'<<': TRUE\ne:", "c").content
    assert content == {"a": 1, "b": "<<", "null": "<<", "<<": True, "e": None}


def test_what_only_looks_like_a_number_or_a_bool_is_text():
    assert parse_document("a: [! 12, !!str true, falſe]", "c").content == {"a": ["12", "true", "falſe"]}


def test_the_first_of_two_merges_wins():
    content = parse_document("a:\n  <<: {p: 1}\n  <<: {p: 2, q: 2}\nb: {<<: [{p: 1}, {p: 2, q: 2}]}", "c").content
    assert content["a"] == content["b"] == {"p": 1, "q": 2}


_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: !!python/object/apply:os.getcwd []", "c:2: .* the tag .* is not allowed"),
        (_BOMB, "aliases expanded"),
        ("a: &a [*a]", "nested more than"),
        ("a: &k 5\n*k : 1", "c:2: .* an alias cannot be a key"),
        ("a: *b", "c:1: .* undefined alias"),
        ("a: " + "[" * 100_000, "nest"),
        ("a: " + "[" * 60 + "]" * 60, "nested more than"),
        ("a: 1\n b: 2", "c:2: this is not valid YAML"),
        ("- a", "is a mapping"),
        ("a: 1\n---\nb: 2", "c:2: .* expected a single document"),
        ("a: {{date}}", "Quote a value"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, message):
    with pytest.raises(TftflowError, match=message):
        parse_document(text, "c")


def test_size_limit_and_windows_encodings(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_bytes(b"#" * (MAX_BYTES + 1))
    with pytest.raises(TftflowError, match="larger than"):
        read_document(str(path))
    for encoding in ("utf-16", "utf-8-sig"):
        path.write_bytes("é: 1\r\n".encode(encoding))
        assert read_document(str(path)).content == {"é": 1}


@given(st.lists(st.text(max_size=4) | st.sampled_from(["a.b", "a/b", "a_b", "A_b", "a_b_2", "class"]), unique=True))
def test_safe_names_are_identifiers_and_unique_whatever_the_order(names):
    safe = safe_names(names)
    assert len({name.lower() for name in safe.values()}) == len(names)
    assert all(name.isascii() and compile(f"lambda {name}: 0", "", "eval") for name in safe.values())
    assert safe == safe_names(reversed(names))
