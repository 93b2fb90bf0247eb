"""JSON Lines, and Hive's folders."""

import gzip
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import tftflow
from support import manifest_of, run_job
from tftflow.config.settings import InputSettings
from tftflow.errors import TftflowError
from tftflow.input import blocks
from tftflow.input.rows import Selection, read_block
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
TYPES |= {"user.tags": "list of string", "user.n": "int"}
VALUES = [
    [9007199254740993, b"02139", 1704164645, 1704153600, 1, 1, None, None],
    [2, b"10001", None, 1704240000, 2.5, None, [b"a", "é".encode()], 7],
    [3, None, None, None, None, None, [b"b"], None],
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


@pytest.mark.parametrize("content", ['[{"a": 1},\n{"a": 2}]', '{\n  "a": 1\n}'])
def test_other_json_is_refused(tmp_path, content):
    with pytest.raises(TftflowError, match="JSON, but not one object a line"):
        read(tmp_path / "a.json", content.encode())


def test_objects_that_are_maps_are_refused_quickly(tmp_path):
    with pytest.raises(TftflowError, match="20,000"):
        read(tmp_path / "a.json", [json.dumps({"m": {f"{n}-{k}": 1 for k in range(10)}}) for n in range(2100)])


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
