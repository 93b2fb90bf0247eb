"""What a job keeps, computes, filters, joins and checks is DuckDB's answer on the same file, for every caller."""

import json

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

import tftflow
import tftflow.beam
from hard_tables import LONGITUDES, WRITERS, as_duckdb_reads, connection, hard_table, write
from serving_support import echo, example_of
from speeds import slow_except
from support import manifest_of, run_job

pytestmark = pytest.mark.job

# Ours, and DuckDB's.
COMPUTED = {
    "paid": ("after - before", "after - before"),
    "cents": ("CAST(ROUND(before * 100) AS INT64)", "round(before * 100)::BIGINT"),
    "is_round": ("ROUND(after, 2) = after", "(round(after, 2) = after)::INT"),
    "wait": ("TIMESTAMP_DIFF(seen, sent, MICROSECOND)", "epoch_us(seen) - epoch_us(sent)"),
    "later": ("seen > sent", "(seen > sent)::INT"),
    "year": ("EXTRACT(YEAR FROM seen)", "year(seen)"),
    "half": ("DIV(big, 2)", "big // 2"),
    "tag": ("CONCAT(id, '/', code)", "id || '/' || code"),
    "place": ("places.name", "places.name"),
}
ON_LISTS = {
    "length": ("ARRAY_LENGTH(stars)", "len(stars)"),
    "top": ("IFNULL(5 IN UNNEST(stars), FALSE)", "ifnull(5 IN stars, false)::INT"),
}
TEXTS = ("tag", "place")
FILTER = "line < 2 OR before IS NULL OR ROUND(after - before, 2) != 0.07 AND lon != -122.419415"
# An export and a pipeline cost seconds, and never see the file: one fit on each format stands for all.
SERVED = ("pandas.csv", "duckdb.jsonl", "polars.avro", "pyarrow.parquet")
MARKS = {tf.float64: float("nan"), tf.int64: -(2**63), tf.string: ""}


def expected_rows(database, computed, has_lists):
    """The kept columns and the features, each as a list of values."""
    raw = [f"epoch_us({name}) / 1e6 AS {name}" for name in ("sent", "seen")] + [
        "line, id::VARCHAR AS id, big, before, after, lon, zero, code"
    ]
    selected = [*raw, *(f"{theirs} AS {name}" for name, (_, theirs) in computed.items()), *["stars"] * has_lists]
    selected.append("IF(zero IS NULL, 0, count(line) OVER (PARTITION BY zero)) AS peers")
    query = f"SELECT {', '.join(selected)} FROM file LEFT JOIN places USING (lon) WHERE {FILTER} ORDER BY line"
    kept = database.sql(query).to_arrow_table().to_pydict()
    features = {"peers": kept.pop("peers"), "apart": [(wait or 0) / 1e6 for wait in kept["wait"]]}
    features |= {f"{name}_": [value or ("" if name in TEXTS else 0) for value in kept[name]] for name in computed}
    features |= {name: np.float32(features[name]).tolist() for name in ("paid_", "apart")}
    if has_lists:
        features["padded"] = [
            [-1 if n is None else n for n in [*(row or ()), None, None, None, None][:4]] for row in kept["stars"]
        ]
    return kept, features


def config_of(path, computed, kept):
    features = {f"{name}_": {"from": name, "steps": [] if name in TEXTS else [{"fill": 0}]} for name in computed}
    features["peers"] = {"from": "line", "steps": [{"aggregate": {"key": "zero", "statistic": "count"}}]}
    features["apart"] = {"from": ["seen", "sent"], "steps": ["difference", {"fill": 0}]}
    if "stars" in kept:
        features["padded"] = {"from": "stars", "steps": [{"pad": 4}, {"fill": {"value": -1}}]}
    checks = [{"unique": "before"}, {"unique": ["sent", "seen"]}, {"unique": "zero"}, {"expect": "seen >= sent"}]
    return {
        "input": {"files": path.name},
        "lookups": {"places": {"files": "places.csv", "on": "lon"}},
        "columns": {name: ours for name, (ours, _) in computed.items()},
        "filter": [FILTER],
        "checks": [check | {"action": "warn"} for check in checks],
        "keep": list(kept),
        "other_columns": "drop",
        "features": features,
        "output": {"format": "parquet", "statistics": False},
    }


def failing_rows(database):
    repeats = [f"count({key}) - count(DISTINCT {key})" for key in ("before", "sent::VARCHAR || seen", "zero")]
    return list(
        database.sql(f"SELECT {', '.join(repeats)}, count_if(seen < sent) FROM file WHERE {FILTER}").fetchall()[0]
    )


def plain(columns):
    return json.loads(
        json.dumps(columns, default=lambda it: it.decode() if isinstance(it, bytes) else np.array(it).tolist())
    )


def served_answers(out, folder, raw):
    out.export(echo, folder)
    signatures = tf.saved_model.load(str(folder)).signatures
    specs = signatures["serving_raw"].structured_input_signature[1]

    def dense(name, spell, mark):
        cells = raw[name]
        if specs[name].shape.rank == 1:
            return [mark if cell is None else spell(cell) for cell in cells]
        return [[mark if n is None else spell(n) for n in [*(cell or ()), *[None] * 4][:4]] for cell in cells]

    typed = {name: dense(name, lambda cell: cell, MARKS[spec.dtype]) for name, spec in specs.items()}
    sent = {
        name: typed[name] if name == "stars" else [repr(c) if isinstance(c, float) else c for c in raw[name]]
        for name in specs
    }
    examples = [example_of(dict(zip(sent, row, strict=True))) for row in zip(*sent.values(), strict=True)]
    yield signatures["serving_default"](examples=tf.constant(examples))
    yield signatures["serving_raw"](**{name: tf.constant(cells, specs[name].dtype) for name, cells in typed.items()})
    texts = {name: dense(name, str, "") for name in specs} | {name: raw[f"{name} as text"] for name in ("sent", "seen")}
    yield signatures["serving_text"](**{name: tf.constant(cells) for name, cells in texts.items()})


@pytest.mark.parametrize("name", slow_except(WRITERS, ["pandas.csv"]))
def test_every_caller_gives_duckdbs_answer(tmp_path, name):
    seed = list(WRITERS).index(name)
    path, database, has_lists = tmp_path / name, connection(), ".csv" not in name
    write(hard_table(seed), path)
    (tmp_path / "places.csv").write_text(
        "lon,name\n" + "".join(f"{lon},at {n}\n" for n, lon in enumerate(LONGITUDES[::2]))
    )
    as_duckdb_reads(database, path)
    database.execute(f"CREATE TABLE places AS FROM '{tmp_path}/places.csv'")
    computed = COMPUTED | (ON_LISTS if has_lists else {})
    kept, features = expected_rows(database, computed, has_lists)
    assert 20 < len(kept["line"]) < 40

    (tmp_path / "job.json").write_text(json.dumps(config_of(path, computed, kept)))
    for output, flags in (("fit", []), ("applied", [f"--transform_fn={tmp_path}/fit"])):
        assert run_job(f"--config={tmp_path}/job.json", f"--output={tmp_path / output}", *flags) == 0
        rows = plain(pq.read_table(tmp_path / output / "transformed_examples/Split-train").to_pydict())
        for time in ("sent", "seen"):  # DuckDB rounds the microseconds to a float before it divides
            np.testing.assert_allclose(np.array(rows[time], float), np.array(kept[time], float), 3e-16)
            kept[time] = rows[time]
        assert rows == kept | features
        assert [check["failing"] for check in manifest_of(tmp_path / output)["checks"]] == failing_rows(database)

    out, table = (
        tftflow.load(tmp_path / "fit"),
        database.sql(f"FROM file WHERE {FILTER} ORDER BY line").to_arrow_table(),
    )
    for given in (table, table.to_pylist()):
        assert plain(out.transform(given)) == features
    if name not in SERVED:
        return
    texts = {f"{time} as text": [str(moment or "") for moment in table[time].to_pylist()] for time in ("sent", "seen")}
    for answer in served_answers(out, tmp_path / "served", kept | texts):
        assert (
            plain({name: np.reshape(answer[name], np.shape(values)) for name, values in features.items()}) == features
        )
    with beam.Pipeline(FnApiRunner()) as pipeline:
        good, _ = pipeline | beam.Create(table.to_pylist()) | tftflow.beam.Transform(out.path)
        each = [dict(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=True)]
        assert_that(
            good | beam.Map(lambda row: row | {"stars": row["stars"] or None} if has_lists else row), equal_to(each)
        )
