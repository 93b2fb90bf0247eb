"""JSON Lines, and Hive's folders."""

import gzip
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import reading_support
import tftflow
from support import manifest_of, run_job
from tftflow.config.settings import InputSettings
from tftflow.errors import TftflowError
from tftflow.formats.jsonl import documents
from tftflow.input import blocks
from tftflow.input.rows import read_block
from tftflow.input.selection import Selection
from tftflow.input.source import inspect_input


def read(path, content, block_bytes=1 << 30, **given):
    """The types, the good rows and the bad ones."""
    path.write_bytes(content if isinstance(content, bytes) else "\n".join(content).encode())
    source = inspect_input(InputSettings(files=str(path), **given), user_code=False)
    spec = source.read_spec
    whole, large = blocks.plan_blocks(source.files, spec, block_bytes)
    for one in large:
        whole += blocks.cut_file(one, [blocks.survey_range(one, n, spec) for n in range(one.count)], spec)
    found = [rows for block in whole for rows in read_block(block, spec, Selection())]
    good = [row for rows in found for batch in rows.splits.values() for row in batch.to_pylist()]
    bad = [(row.line, row.column, row.reason) for rows in found for row in rows.bad]
    return {column.name: str(column) for column in spec.columns}, good, bad


LINES = [
    '{"id": "9007199254740993", "zip": "02139", "at": "2024-01-02 03:04:05 UTC", "day": "2024-01-02", '
    '"x": 1, "ok": true}',
    '{"id": "2", "zip": "10001", "day": "2024-01-03", "x": 2.5, "ok": null, "user": {"tags": ["a", "é"], "n": ["7"]}}',
    '{"id": "3", "x": NaN, "user": {"tags": ["b"]}, "items": [{"sku": 1}]}',
]
TYPES = {"id": "int", "zip": "string", "at": "timestamp", "day": "timestamp", "x": "float", "ok": "bool"}
TYPES |= {"user.tags": "list of string", "user.n": "int", "items.sku": "list of int"}
VALUES = [
    [9007199254740993, b"02139", 1704164645, 1704153600, 1, 1, None, None, None],
    [2, b"10001", None, 1704240000, 2.5, None, [b"a", "é".encode()], 7, None],
    [3, None, None, None, None, None, [b"b"], None, [1]],
]
SAVED = {
    "plain": lambda text: text.encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "windows": lambda text: (text + "\n\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.encode("utf-16"),
    "spaced": lambda text: ("\n " + text.replace("\n", " \n\n\t")).encode(),
}


@pytest.mark.parametrize("saved", SAVED)
def test_types_and_values_however_it_was_saved(tmp_path, saved):
    types, good, bad = read(tmp_path / "data", SAVED[saved]("\n".join(LINES)))
    assert (types, [list(row.values()) for row in good], bad) == (TYPES, VALUES, [])


@pytest.mark.parametrize("block_bytes", [1 << 30, 5000])
def test_a_bad_line_costs_only_itself(tmp_path, block_bytes):
    lines = [json.dumps({"n": n, "day": "2024-01-02"}).encode() for n in range(1500)]
    spoilt = {
        3: (b'{"n": 3', None, "not one JSON object"),
        400: (b'{"n": 1}{"n": 2}', None, "Extra data"),
        401: (b"null", None, "not an object"),
        700: (b'{"n": 1, "n": 2}', "n", "a key twice"),
        701: (b'{"day": "caf\xe9"}', None, "not UTF-8"),
        900: (b'{"n": "many"}', "n", "not a whole number"),
        1100: (b'{"n": {"a": 1}}', "n", "an object"),
        1499: (b'{"n": ' + b"[" * 100_000, None, "nested too deeply"),
    }
    for place, (line, _, _) in spoilt.items():
        lines[place] = line
    _, good, bad = read(tmp_path / "a.jsonl", b"\n".join(lines), block_bytes, types={"n": "int", "day": "string"})
    assert [(row["n"], row["day"]) for row in good] == [(n, b"2024-01-02") for n in range(1500) if n not in spoilt]
    assert [(line - 1, column) for line, column, _ in bad] == [(place, one[1]) for place, one in spoilt.items()]
    assert all(spoilt[line - 1][2] in reason for line, _, reason in bad)


@settings(max_examples=40)
@given(
    st.lists(
        st.fixed_dictionaries(
            {"n": st.integers(-(2**63), 2**63 - 1)}, optional={"s": st.text(), "v": st.lists(st.integers(0, 9))}
        ),
        min_size=1,
    ),
    st.booleans(),
)
def test_arrow_and_python_read_what_json_wrote(tmp_path_factory, rows, with_bad_line):
    lines = [
        json.dumps(row, ensure_ascii=False) for row in [{"n": 0, "s": "a", "v": [1]}, {"n": 0, "v": [1, 2]}, *rows]
    ]
    _, good, _ = read(
        tmp_path_factory.getbasetemp() / "any.jsonl", lines + ["?"] * with_bad_line, types={"s": "string"}
    )
    assert good[2:] == [
        {"n": row["n"], "s": row.get("s", "").encode() or None, "v": row.get("v") or None} for row in rows
    ]


def test_a_comment_at_the_top_is_a_bad_row_of_json(tmp_path):
    _, good, bad = read(tmp_path / "a.txt", ["# exported", '{"a": 1, "b": 2}', '{"a": 3, "b": 4}'])
    assert good == [{"a": 1, "b": 2}, {"a": 3, "b": 4}] and [line for line, _, _ in bad] == [1]


@pytest.mark.parametrize("content", ["[[1, 2],\n[3, 4]]", "[1, 2, 3]", '// exported\n[{"a": 1}]', '{\n  "a": 1\n}'])
def test_other_json_is_refused(tmp_path, content):
    with pytest.raises(TftflowError, match="JSON, but neither one object a line nor one array of objects"):
        read(tmp_path / "a.json", content.encode())


@pytest.mark.parametrize("saved", ["plain", "gzip", "windows", "powershell"])
@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_objects_is_its_rows(tmp_path, saved, indent):
    document = json.dumps([json.loads(line) for line in LINES], indent=indent)
    types, good, bad = read(tmp_path / "data", SAVED[saved](document), block_bytes=100)
    assert (types, [list(row.values()) for row in good], bad) == (TYPES, VALUES, [])


def test_an_element_that_is_no_row_is_a_bad_one(tmp_path):
    _, good, bad = read(tmp_path / "a.json", b'[{"a": 1}, 7, {"a": 2, "a": 3}, {"a": 4}]')
    assert (good, [line for line, _, _ in bad]) == ([{"a": 1}, {"a": 4}], [2, 3])


@pytest.mark.parametrize("end", ["", ",", ', {"a"', '] [{"a": 3}]', ' {"a": 3}]'])
def test_an_array_that_does_not_end_well_is_refused(tmp_path, end):
    with pytest.raises(TftflowError, match="not one JSON array, or is cut short"):
        read(tmp_path / "a.json", ('[{"a": 1}, {"a": 2}' + end).encode())


@pytest.mark.parametrize("saved", ["plain", "gzip"])
def test_a_document_has_a_size_limit(tmp_path, monkeypatch, saved):
    document = json.dumps([{"a": 1}] * 1000)
    monkeypatch.setattr(documents, "MAX_BYTES", len(document))
    assert len(read(tmp_path / "a.json", SAVED[saved](document))[1]) == 1000
    with pytest.raises(TftflowError, match="JSON Lines"):
        read(tmp_path / "a.json", SAVED[saved](document + " "))


@pytest.mark.parametrize("odd", ["NaN", "-Infinity", "null", "5.0", '"NA"'])
@pytest.mark.parametrize("rows", [3, 2000])
def test_no_neighbour_rounds_an_id(tmp_path, odd, rows):
    ids = [1234567890123456789 + n for n in range(rows)]
    lines = [f'{{"id": {n}, "big": {n + 2**63}, "in": {{"list": [{n}, 1]}}}}' for n in ids]
    types, good, bad = read(tmp_path / "a.jsonl", [*lines, f'{{"id": {odd}, "big": 7, "in": {{"list": [{odd}]}}}}'])
    assert (types, bad) == ({"id": "int", "big": "string", "in.list": "list of int"}, [])
    assert good[:-1] == [{"id": n, "big": b"%d" % (n + 2**63), "in.list": [n, 1]} for n in ids]
    assert good[-1]["id"] == (5 if odd == "5.0" else None)


def test_a_number_that_is_wanted_as_text_is_its_digits(tmp_path):
    _, good, _ = read(tmp_path / "a.jsonl", ['{"v": 2.10}', '{"v": 3}', '{"v": 1e3}'], types={"v": "string"})
    assert good == [{"v": b"2.10"}, {"v": b"3"}, {"v": b"1e3"}]


@pytest.mark.parametrize("twins", [("2.1", "2.10"), ("1", "1.0"), ("1000", "1e3"), ("+1", "1"), ("0", "-0")])
def test_two_strings_never_become_one_number(tmp_path, twins):
    types, good, _ = read(
        tmp_path / "a.jsonl", [json.dumps({"v": v, "price": p}) for v, p in zip(twins, ["2.5", "3.10"], strict=True)]
    )
    assert (types, [row["v"].decode() for row in good]) == ({"v": "string", "price": "float"}, list(twins))


def test_numbers_beside_a_string_may_be_spelt_in_two_ways(tmp_path):
    lines = ['{"v": "NA"}', *(f'{{"v": {number}}}' for number in ["1", "1.0", "1e-7", "2.50"] * 200)]
    types, good, _ = read(tmp_path / "a.jsonl", lines)
    assert (types, [row["v"] for row in good[:5]]) == ({"v": "float"}, pytest.approx([None, 1, 1, 1e-7, 2.5]))


@pytest.mark.parametrize("line", ['{"a.b": 1, "a": {"b": 2}}', '{"a": [{"b": 2}], "a.b": 1}'])
def test_two_keys_that_would_be_one_column_are_named(tmp_path, line):
    with pytest.raises(TftflowError, match=r"'a\.b' and 'b' in 'a'|'b' in 'a' and 'a\.b'"):
        read(tmp_path / "a.jsonl", [line, line])


@pytest.mark.parametrize("lists", [[[None, 1.5, 2.5], [3.5, 4.5]], [[None, None, 7], [8]], [[[None, 2], [1]], [[3]]]])
def test_a_list_may_start_with_null(tmp_path, lists):
    _, good, bad = read(tmp_path / "a.jsonl", [json.dumps({"v": one, "none": [None, None]}) for one in lists])
    assert ([row["v"] for row in good], bad) == (lists, [])


@pytest.mark.parametrize("by_python", [False, True])
def test_a_list_of_records_is_lists_in_step(tmp_path, by_python):
    items = [
        [],
        [{"sku": "a", "qty": 2}, {"sku": "b"}, None, {"qty": 1, "box": {"w": 3}}],
        None,
        [{"sku": "c", "qty": 5}],
    ]
    types, good, _ = read(tmp_path / "a.jsonl", [json.dumps({"items": one}) for one in items] + ["?"] * by_python)
    assert types == {"items.sku": "list of string", "items.qty": "list of int", "items.box.w": "list of int"}
    assert [list(row.values()) for row in good] == [
        [None, None, None],
        [[b"a", b"b", None, None], [2, None, None, 1], [None, None, None, 3]],
        [None, None, None],
        [[b"c"], [5], None],
    ]


def test_no_data_file_of_a_folder_is_passed_over(tmp_path):
    files = {
        "a.json.gz": gzip.compress(b'{"n": 1}'),
        "b.json": b'{"n": 2}',
        "c.jsonl": b'{"n": 3}',
        "d.JSON": b'[{"n": 4}]',
    }
    for name, content in (files | {"schema.json": b'[{"name": "n"}]'}).items():
        (tmp_path / name).write_bytes(content)
    assert sorted(reading_support.read(tmp_path).column("n")) == [1, 2, 3, 4]


def test_rows_in_json_beside_csv_are_refused_and_a_notice_is_not(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n")
    (tmp_path / "about.json").write_text('{"rows": 1}')
    assert reading_support.read(tmp_path).column("n") == [1]
    (tmp_path / "b.json").write_text('{"n": 2}\n{"n": 3}\n')
    with pytest.raises(TftflowError, match="mixes formats"):
        reading_support.read(tmp_path)


def test_objects_that_are_maps_are_refused_quickly(tmp_path):
    with pytest.raises(TftflowError, match="20,000"):
        read(tmp_path / "a.json", [json.dumps({"m": {f"{n}-{k}": 1 for k in range(10)}}) for n in range(2100)])


@pytest.mark.job
def test_folders_are_columns_that_change_nothing_unless_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for number, folder in enumerate(["day=2024-01-01/land=S%C3%A3o", "day=2024-01-02/land=__HIVE_DEFAULT_PARTITION__"]):
        for path in (Path("hive", folder, "part.json"), Path("flat", f"{number}.json")):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("".join(json.dumps({"id": 100 * number + n}) + "\n" for n in range(30)))
    base = {"splits": {"ratios": {"train": 1, "eval": 1}}, "keep": ["id"]}
    named = base | {"keep": ["id", "land"], "columns": {"d": "EXTRACT(DAY FROM day)"}, "features": {"d": []}}
    for name, config, source in [("flat", base, "flat"), ("unnamed", base, "hive"), ("named", named, "hive")]:
        Path("job.yaml").write_text(yaml.safe_dump(config))
        assert run_job("--config=job.yaml", f"--input={source}", f"--output=out/{name}") == 0
    assert "The folders' names give 'day', 'land'" in capsys.readouterr().out
    flat, unnamed, rows = (tftflow.load(f"out/{name}").to_pandas() for name in ("flat", "unnamed", "named"))
    assert flat.equals(unnamed) and rows.id.equals(flat.id) and list(rows) == ["d", "id", "land"]
    assert rows.d.tolist() == (rows.id // 100 + 1).tolist()
    assert rows.land.fillna("none").tolist() == ["São" if id < 100 else "none" for id in rows.id]

    assert run_job("--transform_fn=out/named", "--input=hive/day=2024-01-02/*/*", "--output=out/daily") == 0
    assert set(tftflow.load("out/daily").to_pandas().d) == {2} and manifest_of("out/daily")["rows"]["written"] == 30
