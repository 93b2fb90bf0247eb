"""Keys that are spelt like fractions, and times that are spelt like ints, as a plan reads them. No job runs."""

import datetime
import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

from reading_support import read
from tftflow.columns import limits
from tftflow.config.request import parse_request
from tftflow.errors import TftflowError
from tftflow.plan.planning import make_plan


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path="in.csv", **columns):
    rows = len(next(iter(columns.values())))
    pd.DataFrame({"u": ["a"] * rows, "t": range(rows), "x": range(rows)} | columns).to_csv(path, index=False)


def planned(text):
    config = {"input": {"files": "in.csv"}, "other_columns": "drop", "features": {"x": []}} | yaml.safe_load(text)
    Path("job.json").write_text(json.dumps(config))
    return make_plan(parse_request(["--config=job.json"]), "check").job_spec


def sampled(text, column):
    return planned(text).source.sample[column].to_pylist()


def window(source, statistic="sum"):
    return f"{{from: {source}, steps: [{{window: {{last: 1, statistic: {statistic}}}}}, keep_missing]}}"


IDS = ["1001.1", "1001.2", "1001.10", "1001.20"]
KEYED = [
    "dedup: k",
    "dedup: [u, k]",
    "checks: [{unique: k}]",
    "splits: {ratios: {train: 1, eval: 1}, by: k}",
    "splits: {by: k, time: t, last: {eval: 1}}",
    f"history: {{h: {{by: k, time: t}}}}\nfeatures: {{f: {window('h.x')}}}",
    f"history: {{h: {{files: in.csv, by: k, time: t}}}}\nfeatures: {{f: {window('h.x')}}}",
    "features: {f: {from: x, steps: [{aggregate: {key: k}}]}}",
    "lookups: {L: {files: in.csv, 'on': k}}\nfeatures: {L.x: []}",
    "dedup: k\nfeatures: {k: [{hash_strings: 9}]}",
]


@pytest.mark.parametrize("config", KEYED)
def test_ids_that_would_be_one_number_stay_apart(config):
    write(k=IDS)
    assert sampled(config, "k") == [key.encode() for key in IDS]


@pytest.mark.parametrize("config", KEYED[:-1])
@pytest.mark.parametrize("cells", [["1.5", "2.25", "3.0"], ["1.50", "2.25", "3.00"], ["7.0", "8.0", "9.0"]])
def test_a_key_that_numbers_tell_apart_stays_a_number_and_so_keeps_its_split(config, cells):
    write(k=cells)
    assert sampled(config, "k") == list(map(float, cells))


def test_an_id_that_pandas_saved_as_a_float_is_the_int():
    write(k=["7.0", "7", "-0.0", "0"])
    assert sampled("dedup: k", "k") == [7, 7, 0, 0]


@pytest.mark.parametrize(
    "use",
    [
        "features: {k: [scale_to_z_score]}",
        "other_columns: default",
        "columns: {c: k * 2}\nfeatures: {c: []}",
        "filter: [{column: k, op: '>', value: 0}]",
    ],
)
def test_a_key_that_is_a_measurement_too_becomes_no_token_unasked(use):
    write(k=["2.5", "2.50", "3.5"])
    with pytest.raises(TftflowError, match=r"'2.5' and '2.50' would be one number.* input.types"):
        planned(f"dedup: k\n{use}")
    assert sampled(f"dedup: k\n{use}\ninput: {{files: in.csv, types: {{k: double}}}}", "k") == [2.5, 2.5, 3.5]


def test_zeros_at_the_ends_of_some_keys(monkeypatch):
    write(k=["1001.3", "1001.20"] * 50)
    hashed = "dedup: k\nsplits: {ratios: {train: 1, eval: 1}, analyze: [train, eval]}"
    assert sampled("dedup: k", "k")[:2] == [b"1001.3", b"1001.20"]
    assert sampled(hashed, "k")[:2] == [1001.3, 1001.2]
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 1200)
    with pytest.raises(TftflowError, match=r"'1001\.20' ends in a zero"):
        planned(hashed)


def test_a_second_spelling_that_the_sample_lacked_is_a_bad_row():
    write(k=["1001.1", "1001.2"])
    fitted = planned("dedup: k").source.read_spec
    write("later.csv", k=["1001.1", "1001.10", "1001.11", "1002.0"])
    later = read("later.csv", inherited=type(fitted).from_json(fitted.to_json()))
    assert later.column("k") == pytest.approx([1001.1, 1001.11, 1002])
    assert ["'1001.10' ends in a zero" in row.reason for row in later.bad] == [True]
    as_numbers = read("later.csv", inherited=fitted, types={"k": "double"})
    assert as_numbers.column("k") == pytest.approx([1001.1, 1001.1, 1001.11, 1002])


DAYS = [20240101, 20240229, 20250303]
SECONDS = [datetime.datetime.strptime(f"{day}Z", "%Y%m%d%z").timestamp() for day in DAYS]
YEAR = "[{date_part: year}]"
CLOCKS = [
    f"history: {{h: {{by: u, time: d}}}}\nfeatures: {{f: {window('h.x')}}}",
    f"history: {{h: {{by: u, time: t, known_at: d}}}}\nfeatures: {{f: {window('h.x')}}}",
    f"history: {{h: {{by: u, time: t}}}}\nfeatures: {{f: {window('h.d', 'age')}}}",
    "history: {h: {by: u, time: t}}\n"
    "features: {f: {from: h.d, steps: [{window: {last: 1, statistic: max}}, {date_part: day}, keep_missing]}}",
    f"features: {{d: {YEAR}}}",
    f"features: {{g: {{from: d, steps: [{{fill: 0}}]}}, f: {{from: [{{feature: g}}], steps: {YEAR}}}}}",
]


@pytest.mark.parametrize("config", CLOCKS)
def test_digits_of_a_date_are_that_date_and_other_ints_stay_as_they_are(config):
    write(d=DAYS)
    assert sampled(config, "d") == SECONDS
    for clock in ([0, 1, 2], [1_700_000_000, 1_700_000_060, 1_700_086_400], list(range(20240090, 20240190))):
        write(d=clock)
        assert sampled(config, "d") == clock


def test_stored_ints_are_dates_too():
    pd.DataFrame({"d": DAYS}).to_parquet("in.parquet")
    assert sampled(f"input: {{files: in.parquet}}\nfeatures: {{d: {YEAR}}}", "d") == SECONDS


@pytest.mark.parametrize(
    ("keys", "statistic"), [("time: {t: d}", "sum"), ("time: t, known_at: d", "sum"), ("time: t", "age")]
)
def test_dates_in_a_historys_files(keys, statistic):
    write(x=[1, 2, 3])
    write("events.csv", d=DAYS)
    source = "h.d" if statistic == "age" else "h.x"
    job = planned(f"history: {{h: {{files: events.csv, by: u, {keys}}}}}\nfeatures: {{f: {window(source, statistic)}}}")
    assert job.histories[0].files.sample["d"].to_pylist() == SECONDS


def test_dates_in_a_lookup():
    write(x=[0, 1, 2])
    write("table.csv", d=DAYS)
    job = planned(f"lookups: {{L: {{files: table.csv, 'on': x}}}}\nfeatures: {{L.d: {YEAR}}}")
    assert job.derived.lookups["L"].read()["d"].to_pylist() == SECONDS


@pytest.mark.parametrize(
    ("cells", "types", "date_format"),
    [
        (DAYS, {"d": "int"}, "%Y%m%d"),
        ([202401, 202402, 202503], {}, "%Y%m"),
        ([2024010100, 2024022900, 2025030300], {}, "%Y%m%d%H"),
        ([202401010000, 202402290000, 202503030000], {}, "%Y%m%d%H%M"),
    ],
)
def test_other_digits_of_dates_are_refused_and_the_advice_works(cells, types, date_format):
    def config(**given):
        return json.dumps({"input": {"files": "in.csv", **given}, "features": {"d": [{"date_part": "year"}]}})

    write(d=cells)
    with pytest.raises(TftflowError, match=f'timestamp_formats to \\["{date_format}"\\]'):
        planned(config(types=types))
    assert sampled(config(types=types, csv={"timestamp_formats": ["%s"]}), "d") == cells
    as_dates = config(types={"d": "timestamp"}, csv={"timestamp_formats": [date_format]})
    assert sampled(as_dates, "d")[0] == SECONDS[0]


def test_a_time_that_is_computed_from_digits():
    write(d=DAYS)
    with pytest.raises(TftflowError, match="'c' is taken for epoch seconds, and is computed from 'd'"):
        planned(f"columns: {{c: d + 1}}\nfeatures: {{c: {YEAR}}}")
    parsed = "TIMESTAMP_SECONDS(d)"  # which says what the digits are
    assert sampled(f'columns: {{c: "{parsed}"}}\nfeatures: {{c: {YEAR}}}', "d") == DAYS


def test_digits_that_nothing_takes_for_a_time_stay_ints():
    write(d=DAYS)
    assert sampled("features: {d: [scale_to_z_score]}", "d") == DAYS
