"""examples/server, with a history's events. test_flights_example.py runs it as a process."""

import json
import runpy
import shutil
import sys

import pytest

from jobs import finished, job
from support import ROOT

pytestmark = [pytest.mark.job, pytest.mark.filterwarnings("ignore:.*onnxruntime-extensions")]

START, HOUR = 1_709_280_000, 3600
PAYMENTS = [
    {
        "id": number,
        "card id": number % 2,
        "at": START + HOUR * number,
        "bill": {"amount": amount},
        "note": f"Shop {number % 3}",
    }
    for number, amount in enumerate([10.5, 20.0, None, 5.0, 7.25, None, 1.0, 2.0])
]
WINDOWS = {
    "spent": {"from": "card.bill.amount", "steps": [{"window": {"within": "5h", "statistic": "sum"}}]},
    "tries": {"from": "card.at", "steps": [{"window": {"within": "5h", "statistic": "count"}}]},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has the exports `windows`, which needs no extensions, and `text`, which does."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("server"))
        lines = "".join(f"{json.dumps(row)}\n" for row in PAYMENTS)
        common = {"input": {"types": {"at": "timestamp"}}, "other_columns": "drop"}
        history = {"card": {"by": "card id", "time": "at"}}
        finished(job(lines, **common, history=history, dedup="id", features=WINDOWS)).export_onnx("windows")
        rewritten = {"note": [{"regex_replace": {"pattern": r"\d", "rewrite": "#"}}]}
        finished(job(lines, **common, features=rewritten)).export_onnx("text")
    return folder


def client_of(model, monkeypatch):
    monkeypatch.setenv("MODEL", str(model))
    return runpy.run_path(str(ROOT / "examples/server/app.py"))["app"].test_client()


@pytest.fixture
def ask(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_extensions", None)  # Importing them now fails.
    client = client_of(folder / "windows/model.onnx", monkeypatch)
    return lambda *instances: client.post("/predict", json={"instances": instances})


def events_of(payment):
    return [event for event in reversed(PAYMENTS) if event["card id"] == payment["card id"]]


def test_records_give_the_sums_of_the_events_before_each_row(ask):
    predictions = ask(*(payment | {"card": events_of(payment)} for payment in PAYMENTS)).json["predictions"]
    assert [row["spent"] for row in predictions] == [0, 0, 10.5, 20, 10.5, 25, 7.25, 5]
    assert [row["tries"] for row in predictions] == [0, 0, 1, 1, 2, 2, 2, 2]


def test_an_event_that_repeats_a_dedup_key_counts_once(ask):
    retried = PAYMENTS[0] | {"bill": {"amount": 99.0}}
    without_id = PAYMENTS[0] | {"id": None}
    answer = ask(PAYMENTS[4] | {"card": [PAYMENTS[0], retried, without_id, without_id]})
    assert answer.json["predictions"] == [{"spent": 31.5, "tries": 3}]


@pytest.mark.parametrize("events", [[], None])
def test_a_row_may_have_no_events(ask, events):
    assert ask(PAYMENTS[4] | {"card": events}).json["predictions"] == [{"spent": 0, "tries": 0}]


def test_the_files_own_lists_are_still_taken_even_without_the_manifest(ask, folder, tmp_path, monkeypatch):
    lists = {"at": START + 4 * HOUR, "card_at": [START, START + HOUR], "card_bill_amount": [None, 3]}
    assert ask(lists).json["predictions"] == [{"spent": 3, "tries": 2}]
    alone = client_of(shutil.copy(folder / "windows/model.onnx", tmp_path), monkeypatch)
    assert alone.post("/predict", json={"instances": [lists]}).json["predictions"] == [{"spent": 3, "tries": 2}]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({}, "needs the events of card"),
        ({"cards": []}, "needs the events of card"),
        ({"card": PAYMENTS[0]}, "takes a list of records"),
        ({"card": [PAYMENTS[0], {"id": 9, "at": START, "bill": {"ammount": 3}}]}, "Every event of card needs amount"),
        ({"card": [PAYMENTS[0], {"at": START, "bill": None}]}, "Every event of card needs id"),
        ({"card": [{"bill": None}]}, "Every event of card needs at"),
        ({"card": [PAYMENTS[0] | {"at": "2024-03-01 08:00"}]}, "cannot take '2024-03-01 08:00'"),
        ({"card": [PAYMENTS[1]]}, "must all have their instance's card id"),
        ({"card": [PAYMENTS[0] | {"card id": None}]}, "must all have their instance's card id"),
        ({"card": [], "card_at": []}, "not as both"),
        ({"card_at": [START, START], "card_bill_amount": [3]}, "differ in length"),
    ],
)
def test_events_that_could_only_be_guessed_at_are_refused(ask, extra, message):
    refusal = ask(PAYMENTS[4] | extra)
    assert refusal.status_code == 400 and message in refusal.json["error"]


def test_a_file_that_needs_the_extensions_gets_them(folder, monkeypatch):
    answer = client_of(folder / "text/model.onnx", monkeypatch).post("/predict", json={"instances": PAYMENTS[:1]})
    assert answer.json["predictions"] == [{"note_out": "Shop #"}]
