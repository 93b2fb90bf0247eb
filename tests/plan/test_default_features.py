"""What a job with no config makes of row numbers, ids, codes, months and compact times."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import yaml

from jobs import finished, job
from onnx_support import answer
from tftflow.cli.main import main
from tftflow.config.request import parse_request
from tftflow.plan.planning import make_plan

pytestmark = pytest.mark.usefixtures("own_folder")

COUNT = np.arange(30)
SHUFFLED = np.random.default_rng(0).permutation(30)
MONTHS = pd.date_range("1949-01-01", periods=30, freq="MS")
MOMENTS = pd.date_range("2014-10-13", periods=30, freq="25h61s")
TIMES = {"month": MONTHS.strftime("%Y-%m"), "sold_at": MOMENTS.strftime("%Y%m%dT%H%M%S")}


def job_on(columns, **config):
    return job(pd.DataFrame(columns | {"size": COUNT % 7 + 0.5}).to_csv(index=False), **config)


def planned(columns, **config):
    return make_plan(parse_request([job_on(columns, **config)]), "check")


def features_of(plan):
    return list(plan.job_spec.recipe.chains)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rownames", COUNT + 1),
        ("rownames", SHUFFLED * 3 + 17),
        ("RowNumber", COUNT + 1),
        ("Unnamed: 0.1", COUNT),
        ("index", COUNT),
        ("index", SHUFFLED),
        ("X", COUNT + 1),
        ("...1", COUNT + 1),
        ("row", COUNT + COUNT // 9),
    ],
)
def test_row_numbers_are_no_feature_unless_the_config_names_them(name, values):
    plan = planned({name: values})
    assert features_of(plan) == ["size"] and "looks like row numbers" in plan.job_spec.source.notes[-1]
    assert name in features_of(planned({name: values}, features={name: []}))


def test_row_numbers_start_again_in_each_file():
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("index,size\n0,1.5\n1,2.5\n2,0.5\n")
    assert features_of(make_plan(parse_request(["--input=*.csv"]), "check")) == ["size"]


@pytest.mark.parametrize(
    "columns",
    [
        {"index": COUNT + 100},
        {"index": COUNT % 5},
        {"row": COUNT // 6 + 1, "row_number": COUNT % 6 + 1},
        {"X": COUNT, "Y": SHUFFLED},
        {"x": COUNT + 1, "day": COUNT + 1, "year": COUNT + 1990},
        {"price": SHUFFLED * 997 + 10_000, "paid": SHUFFLED, "number": SHUFFLED * 31, "cases": SHUFFLED},
        {"lines_of_code": SHUFFLED * 31, "n_id": COUNT % 9, "photo_id": COUNT % 2, "page_number": COUNT % 9},
    ],
)
def test_measurements_are_features_without_a_word(columns):
    plan = planned(columns)
    assert (features_of(plan), plan.warnings) == ([*columns, "size"], [])


IDS = {"Id": COUNT + 101, "zip": 98100 + COUNT % 7, "storeID": COUNT % 4, "invoice no": SHUFFLED * 13, "no: id": COUNT}


def test_the_plan_gives_the_line_that_drops_ids_and_codes():
    columns = IDS | {"note": "a"}
    plan = planned(columns, drop=["note"])
    [warning] = plan.warnings
    assert "'Id' looks like an id, 'zip' looks like a code" in warning and features_of(plan) == [*IDS, "size"]
    mended = planned(columns, **yaml.safe_load(re.search(r"drop: \[.*", warning)[0]))
    assert (features_of(mended), mended.warnings) == (["size"], [])
    assert not planned({"Id": COUNT, "zip": COUNT}, label_columns=["Id"], features={"zip": []}).warnings


def test_init_writes_that_line(capsys):
    assert main(["init", job_on({"rownames": COUNT} | IDS | TIMES)]) == 0
    Path("starter.yaml").write_text(config := capsys.readouterr().out)
    assert yaml.safe_load(config)["drop"] == list(IDS)
    plan = make_plan(parse_request(["--config=starter.yaml"]), "check")
    assert (features_of(plan), plan.warnings) == ([*TIMES, "size"], [])


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ({}, "timestamp"),
        ({"features": {"month": [{"date_part": "month"}]}}, "timestamp"),
        ({"features": {"month": ["compute_and_apply_vocabulary"]}}, "string"),
        ({"keep": ["month"]}, "string"),
        ({"filter": ["month LIKE '1949%'"]}, "string"),
        ({"splits": {"ratios": {"train": 9, "eval": 1}, "by": "month"}}, "string"),
        ({"module": "return {'year': tf.strings.substr(inputs['month'], 0, 4)}"}, "string"),
    ],
)
def test_months_stay_text_for_a_config_that_uses_them_so(config, kind):
    assert planned(TIMES, **config).job_spec.source.read_spec.columns[0].type == kind


@pytest.mark.job
def test_times_and_missing_markers_are_the_same_in_the_job_and_in_serving():
    markers = {3: "N.A.", 4: "#NULL!", 5: ".b", 6: "-1.#IND"}
    cells = TIMES | {"rate": [markers.get(number, str(number / 4)) for number in COUNT]}
    out = finished(job(pd.DataFrame(cells).to_csv(index=False)))
    numbers = pd.DataFrame({"month": MONTHS, "sold_at": MOMENTS}).astype("datetime64[s]").astype(np.int64)
    numbers["rate"] = np.where(np.isin(COUNT, list(markers)), np.nan, COUNT / 4)
    expected = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)

    out.export(None, "served")
    out.export_onnx("onnx")
    served = tf.saved_model.load("served")
    from_onnx = answer("onnx", numbers.astype(object).to_dict("records"))
    ways = {
        "job": out.to_pandas(),
        "transform": out.transform(pd.DataFrame(cells)),
        "transform of numbers": out.transform(numbers),
        "serving_text": served.signatures["serving_text"](**{name: tf.constant(list(cells[name])) for name in cells}),
        "onnx": {name.removesuffix("_out"): values for name, values in from_onnx.items()},
    }
    for way, features in ways.items():
        for name in cells:
            np.testing.assert_allclose(np.ravel(features[name]), expected[name], atol=1e-5, err_msg=f"{way}, {name}")
