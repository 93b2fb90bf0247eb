"""Data that others made: csv-spectrum, the Palmer penguins and Chicago's taxi trips.

No package has the trips. Where ../shared/data lacks them, their tests run on generated trips of the same shape.
"""

import csv
import json
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tensorflow as tf
import tensorflow_transform as tft
from numpy.testing import assert_allclose
from pyarrow import csv as arrow_csv

import taxi_trips
from reading_support import read
from support import ROOT, column, manifest_of, penguins_csv, read_examples, read_records, run_job
from tftflow.report.statistics.drift import drift_message, measure_drift
from tftflow.report.statistics.drift_limits import DEFAULT_MAX_DRIFT
from tftflow.report.statistics.table import TableSketch
from tools import absent


@pytest.fixture(scope="module")
def taxi(tmp_path_factory):
    real = ROOT.parent / "shared/data/taxi"
    return real if real.is_dir() else taxi_trips.generate(tmp_path_factory.mktemp("taxi"))


@pytest.mark.slow
def test_csv_spectrum():
    package = ROOT / ".tools/npm/node_modules/csv-spectrum"
    if not package.is_dir():
        absent("csv-spectrum")
    # The package's answer for location_coordinates has another phone number than its CSV.
    paths = [path for path in package.glob("csvs/*.csv") if path.stem != "location_coordinates"]
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((package / f"json/{path.stem}.json").read_text(encoding="utf-8"))
        for block_bytes in (3, 1 << 20):
            rows = read(path, types=dict.fromkeys(expected[0], "string"), block_bytes=block_bytes).rows
            assert [{name: (cell or b"").decode() for name, cell in row.items()} for row in rows] == expected, path


def test_raw_penguins():
    path = penguins_csv().with_name("penguins-raw.csv")
    with path.open(newline="") as file:
        expected = list(csv.DictReader(file))
    result = read(path, block_bytes=5000)
    assert result.column("Stage") == [row["Stage"].encode() for row in expected]
    assert result.column("Sex") == [row["Sex"].encode() for row in expected]
    assert result.column("Body Mass (g)") == [
        None if (g := row["Body Mass (g)"]) == "NA" else int(g) for row in expected
    ]
    assert result.column("Clutch Completion") == [row["Clutch Completion"] == "Yes" for row in expected]
    assert result.column("Date Egg")[0] == 1194739200
    assert result.said("null_values")


@pytest.mark.parametrize("folder", ["tfrecord", "sequence"])
def test_taxi_records_equal_protobufs_reading(taxi, folder):
    def values(one):
        return list(getattr(one, kind).value) if (kind := one.WhichOneof("kind")) else []

    paths = sorted((taxi / folder).iterdir())
    result = read(paths, user_code=True, infer_feature_shape=False)
    records = next(iter(tf.data.TFRecordDataset(list(map(str, paths)), "GZIP").batch(20_000))).numpy()
    assert len(result.rows) == len(records) == 15_000
    for row, record in zip(result.rows[::7], map(tf.train.SequenceExample.FromString, records[::7]), strict=True):
        expected = {name: values(one) for name, one in record.context.feature.items()}
        expected |= {name: list(map(values, one.feature)) for name, one in record.feature_lists.feature_list.items()}
        assert {k: v for k, v in row.items() if v} == {k: v for k, v in expected.items() if v}


@pytest.mark.parametrize("folder", ["csv", "tfrecord"])
def test_taxi_with_its_schema(taxi, folder):
    given, inferred = read(taxi / folder, schema=str(taxi / "schema.pbtxt")), read(taxi / folder)
    assert (len(given.rows), given.bad, given.types["trip_seconds"]) == (15_000, [], "int")
    if folder == "csv":
        tables = [
            np.genfromtxt(path, delimiter=",", skip_header=1, usecols=1) for path in sorted((taxi / "csv").iterdir())
        ]
        np.testing.assert_array_equal(given.column("fare"), np.concatenate(tables).astype(np.float32))
    assert given.column("trip_seconds") == inferred.column("trip_seconds")


def proto(table):
    sketch = TableSketch()
    for batch in pa.table(table).to_batches():
        sketch.add(batch)
    return sketch.to_proto("train")


@pytest.fixture(scope="module")
def taxi_halves(taxi):
    options = arrow_csv.ConvertOptions(strings_can_be_null=True, column_types={"pickup_census_tract": pa.float32()})
    tables = [arrow_csv.read_csv(file, convert_options=options) for file in sorted((taxi / "csv").iterdir())]
    table = pa.concat_tables(tables, promote_options="permissive")
    first = np.random.default_rng(0).random(len(table)) < 0.5
    return table.filter(first), table.filter(~first)


def test_random_halves_of_taxi_show_no_drift(taxi_halves):
    old, new = taxi_halves
    drift = measure_drift([proto(old)], [proto(new)], old.column_names, {})
    assert list(drift) == old.column_names
    assert max(column.score for column in drift.values()) < 0.005
    assert drift_message(drift, DEFAULT_MAX_DRIFT) is None


def test_changed_taxi_columns_drift_and_are_named(taxi_halves):
    old, new = taxi_halves
    changed = {
        "fare": pc.add(new["fare"], 2),
        "payment_type": pc.utf8_lower(new["payment_type"]),
        "tips": pc.if_else(pa.array(np.arange(len(new)) % 2 == 0), new["tips"], None),
    }
    drift = measure_drift([proto(old)], [proto(new.to_pydict() | changed)], old.column_names, {})
    assert {name for name in drift if drift[name].score > DEFAULT_MAX_DRIFT} == set(changed)
    message = drift_message(drift, DEFAULT_MAX_DRIFT)
    assert message.startswith("3 columns have drifted")
    assert message.index("'payment_type'") < message.index("'tips'") < message.index("'fare'")
    assert "(missing share)" in message


@pytest.mark.slow
@pytest.mark.parametrize("with_schema", [False, True])
@pytest.mark.parametrize("kind", ["csv", "tfrecord"])
def test_taxi_matches_numpy(taxi, tmp_path, kind, with_schema):
    paths = sorted((taxi / kind).iterdir())
    if kind == "csv":
        raw = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
    else:
        raw = [{name: (values or [""])[0] for name, values in row.items()} for row in read_records(paths)]
    schema = [f"--schema={taxi / 'schema.pbtxt'}"] if with_schema else []
    assert run_job(f"--input={taxi / kind}", f"--output={tmp_path}", *schema) == 0
    rows = read_examples(tmp_path)
    assert len(rows) == len(raw) == 15_000 and len(rows[0]) == 18
    for name in ("company", "payment_type"):
        cells = [tf.compat.as_bytes(row.get(name, "")) for row in raw]
        counts = Counter(filter(None, cells))
        ids = {
            token: n for n, token in enumerate(sorted(counts, key=lambda token: (counts[token], token), reverse=True))
        }
        assert column(rows, name) == [ids.get(cell, len(ids)) for cell in cells]
    for name in rows[0].keys() - {"company", "payment_type", "pickup_census_tract"}:
        values = np.array([np.nan if row.get(name, "") == "" else float(row[name]) for row in raw])
        values = values.astype(np.float32).astype(float) if "itude" in name else values  # as a tf.Example holds them
        assert_allclose(
            column(rows, name), np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values)), atol=1e-5, rtol=1e-5
        )


@pytest.mark.job
def test_sequence_examples_stay_ragged(taxi, tmp_path):
    assert run_job(f"--input={taxi / 'sequence'}", f"--output={tmp_path}") == 0
    opened = tft.TFTransformOutput(str(tmp_path))

    def first(folder):
        return next(iter(tf.data.TFRecordDataset([str(path) for path in folder.iterdir()], "GZIP").batch(50)))

    ids = tf.io.parse_example(first(tmp_path / "transformed_examples/Split-train"), opened.transformed_feature_spec())[
        "s"
    ]
    raw = [tf.train.SequenceExample.FromString(record) for record in first(taxi / "sequence").numpy()]
    expected = [[list(step.bytes_list.value) for step in each.feature_lists.feature_list["s"].feature] for each in raw]
    assert tf.gather(opened.vocabulary_by_name("s"), ids).to_list() == expected


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.mark.slow
def test_half_of_taxi_passes_and_a_shifted_column_fails_the_job(taxi, tmp_path, capsys):
    trips = [row for file in sorted((taxi / "csv").iterdir()) for row in csv.DictReader(file.read_text().splitlines())]
    random.Random(0).shuffle(trips)
    trips = [trip | {"trip_id": f"trip-{index}"} for index, trip in enumerate(trips)]
    old, new = trips[::2], trips[1::2]
    assert run_job(f"--input={write_csv(tmp_path / 'old.csv', old)}", f"--output={tmp_path / 'fit'}") == 0

    def transform(name, rows):
        paths = f"--input={write_csv(tmp_path / f'{name}.csv', rows)}", f"--output={tmp_path / name}"
        return run_job(*paths, f"--transform_fn={tmp_path / 'fit'}", "--on_drift=fail")

    assert transform("same", new) == 0
    drift = manifest_of(tmp_path / "same")["drift"]
    assert set(drift) == set(trips[0])
    assert max(column["score"] for column in drift.values()) < 0.005
    assert '<figure class="fitted"' in (tmp_path / "same/report.html").read_text(encoding="utf-8")

    capsys.readouterr()
    assert transform("shifted", [trip | {"fare": float(trip["fare"]) + 2} for trip in new]) == 1
    message = " ".join(capsys.readouterr().err.split())
    assert "1 column has drifted from the fitted data by more than 0.1: 'fare'" in message
    assert not (tmp_path / "shifted/_SUCCESS").exists()
