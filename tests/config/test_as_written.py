"""A config's values mean what the user wrote, and a mistake in one gets one message that does not mislead."""

import copy
import pickle
from pathlib import Path

import pandas as pd
import pytest

import tftflow
from tftflow.config.document import parse_document
from tftflow.config.request import build_request

pytestmark = pytest.mark.usefixtures("own_folder")


def previewed(config):
    Path("rows.csv").write_text("v,x\n1.10,1\n1.1,\nbeta,3\n,4\n")
    Path("job.yaml").write_text(f"other_columns: drop\n{config}")
    return tftflow.preview("job.yaml", input="rows.csv")


def problems(config):
    return [problem.message for problem in build_request({}, [], parse_document(config, "c")).problems]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("features: {v: [{fill: {value: 1.10}}]}", ["1.10", "1.1", "beta", "1.10"]),
        ("features: {v: [{regex_replace: {pattern: 1.10, rewrite: 2.50}}]}", ["2.50", "1.1", "beta", ""]),
        ("features: {v: [{fill: {value: no}}]}\ninput: {csv: {null_values: [1.10]}}", ["no", "1.1", "beta", "no"]),
    ],
)
def test_a_number_that_is_taken_for_text_keeps_its_spelling(config, expected):
    assert previewed(config)["v"].fillna("").tolist() == expected


def test_it_is_still_a_number_among_numbers_and_after_copying():
    pd.testing.assert_series_equal(
        previewed("features: {x: [{fill: {value: 2.50}}]}")["x"], pd.Series([1, 2.5, 3, 4], name="x", dtype="float32")
    )
    number = pickle.loads(pickle.dumps(copy.deepcopy(parse_document("a: 2.50", "c").content)))["a"]
    assert (number, str(number)) == (2.5, "2.50")


def test_true_is_no_number():
    with pytest.raises(tftflow.TftflowError, match="takes a number, and true is none"):
        previewed("features: {x: [{bucketize: true}]}")


def test_a_wrong_operator_gets_all_the_choices():
    [message] = problems("filter: [{column: x, op: '=', value: 1}]")
    assert "Choose from: '==', '!='" in message


@pytest.mark.parametrize("config", ["sample: {fraction: 30}", "splits: {by: [s], time: t, last: {eval: 0}}"])
def test_a_wrong_value_is_one_mistake(config):
    [message] = problems(config)
    assert "it should be" in message
