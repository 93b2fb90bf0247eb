"""A day's job writes what one job on that day and all earlier ones would, or is refused."""

import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tftflow
from cloud.bigquery_stand_in import BigQueryStandIn
from jobs import error_of, finished
from support import ROOT
from tftflow.cli.main import main
from tftflow.formats.bigquery import service as bigquery

pytestmark = pytest.mark.job

START, DAY, HOUR = 1_709_251_200, 86_400, 3600  # 2024-03-01
CONFIG = {
    "input": {"max_bad_rows": 9},
    "history": {"card": {"by": "card", "time": "at"}, "disputes": {"by": "card", "time": "at", "known_at": "known"}},
    "dedup": "id",
    "label_columns": ["fraud"],
    "keep": ["id"],
    "other_columns": "drop",
    "features": {
        "fee": [],
        "spent": {"from": "card.amount", "steps": [{"window": {"within": "2d", "statistic": "sum"}}]},
        "frauds": {"from": "disputes.fraud", "steps": [{"window": {"within": "2d", "statistic": "sum"}}]},
    },
}
FEATURES = ["id", "spent", "frauds"]


def draw_days():
    """Seven days. The sixth, which the jobs are for, has repeats, late rows, and bad rows before it."""
    draw, days = np.random.default_rng(0), []
    for day in range(7):
        at = START + day * DAY + np.arange(24) * HOUR
        columns = {
            "id": day * 100 + np.arange(24),
            "card": draw.integers(0, 3, 24),
            "at": at,
            "known": at + 2 * DAY // 3,
        }
        values = {"amount": draw.integers(1, 99, 24), "fraud": draw.integers(0, 2, 24), "fee": 1}
        days.append(pd.DataFrame(columns | values, dtype=object))
    days[4].loc[3, "fee"] = "oops"
    days[4].loc[5, "fraud"] = None
    days[4].loc[7, ["card", "at"]] = 9, START + 400 * DAY
    days[5].loc[0, "id"] = 423  # a retry with a new time
    days[5].loc[1] = days[4].loc[20]  # the very same row again
    days[5].loc[2, "id"] = 403  # its first try was bad, so this one counts
    days[5].loc[3, "at"] = START + 5 * DAY - 90
    days[6].loc[0, "id"] = 510  # the day after repeats one
    return days


DAYS = draw_days()


def path_of(day):
    return f"days/{datetime.date(2024, 3, 1) + datetime.timedelta(day)}.csv"


def expected(days=DAYS[:6], scores=False):
    """For the last of the days, by a loop over all of them."""
    rows = pd.concat([day.assign(is_last=day is days[-1]) for day in days])
    rows = rows[(rows.fee != "oops") & (rows.fraud.notna() | scores)].drop_duplicates("id")
    answers = []
    for row in rows[rows.is_last].to_dict("records"):
        seen = rows[(rows.card == row["card"]) & (rows["at"] < row["at"]) & (rows["at"] >= row["at"] - 2 * DAY)]
        answers.append([row["id"], seen.amount.sum(), seen.fraud[seen.known < row["at"]].sum()])
    return answers


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("days")
    (folder / "days").mkdir()
    for number, day in enumerate(DAYS):
        day.to_csv(folder / path_of(number), index=False)
    (folder / "job.json").write_text(json.dumps(CONFIG))
    finished(f"--config={folder}/job.json", f"--input={folder}/days/*-0[1-4].csv", output=folder / "fit")
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(home, tmp_path, monkeypatch):
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


DAILY = ["--transform_fn=fit", "--run_date=2024-03-07", "--max_bad_rows=9"]
THE_DAY = "--input=days/{date-1}.csv"


def written(*flags):
    return finished(*DAILY, *flags).to_pandas()[FEATURES].values.tolist()


@pytest.mark.parametrize("files", ["days/{date-4..date-2}.csv", "days/{date-4..date-1}.csv", "days"])
def test_the_files_may_end_before_the_day_with_it_or_after_it(files):
    assert len(expected()) == 22
    assert written(THE_DAY, f"--history_files={files}") == expected()
    assert tftflow.load("o").manifest.rows.filtered == 2


def test_a_preview_gives_the_same():
    flags = {"transform_fn": "fit", "input": path_of(5), "history_files": "days"}
    with pytest.warns(UserWarning, match="history 'card'"):
        assert tftflow.preview(rows=30, **flags)[FEATURES].values.tolist() == expected()


def test_a_frame_beside_files_of_another_format():
    day = DAYS[5].drop(index=1).infer_objects()
    flags = {"transform_fn": "fit", "input": day, "history_files": "days/{date-4..date-2}.csv"}
    with pytest.warns(UserWarning, match="history 'card'"):
        assert tftflow.preview(rows=30, run_date="2024-03-07", **flags)[FEATURES].values.tolist() == expected()


def test_a_day_that_is_delivered_again_under_the_next_date_is_all_repeats():
    pd.concat([DAYS[5][4:], DAYS[6][1:2]]).to_csv(path_of(6), index=False)
    assert [row[0] for row in written(f"--input={path_of(6)}", "--history_files=days/*-0[1-6].csv")] == [601]


def test_earlier_rows_under_a_name_that_tells_nothing():
    pd.concat(DAYS[:5]).drop(index=7).to_csv("old.csv", index=False)
    days = [day.drop(index=7) for day in DAYS[:5]]
    assert written(THE_DAY, "--history_files=old.csv") == expected([*days, DAYS[5]])


def test_an_unlabelled_copy_takes_its_labels_from_the_files():
    days = [*DAYS[:5], DAYS[5].drop(index=1), DAYS[6]]
    pd.concat(days).to_csv("table.csv", index=False)
    days[5].drop(columns=["fraud", "known"]).to_csv("new.csv", index=False)
    assert written("--input=new.csv", "--history_files=table.csv") == expected(days[:6])


def test_a_query_beside_its_table(monkeypatch):
    monkeypatch.setattr(bigquery, "_SMALL_RESULT_BYTES", 0)  # The stand-in gives rows only through read sessions.
    days = [*DAYS[:4], DAYS[4].drop(index=[3, 5]), DAYS[5].drop(index=1), DAYS[6]]
    with BigQueryStandIn() as service:
        table = service.put("orders", **pd.concat(days).sample(frac=1, random_state=0).to_dict("list"))
        service.put("t", **days[5].to_dict("list"))
        service.query_result = "t"
        got = written("--query=SELECT 1", f"--history_files={table}", "--project=demo-project", *service.flags)
    assert sorted(got) == sorted(expected(days[:6]))


def test_without_dedup_a_copy_counts_once_and_equal_rows_of_the_day_twice():
    day = pd.concat([DAYS[3], DAYS[3][:1]])
    pd.concat([*DAYS[:3], day]).to_csv("table.csv", index=False)
    day.to_csv("new.csv", index=False)
    Path("day.json").write_text(json.dumps({"dedup": []}))
    got = written("--config=day.json", "--input=new.csv", "--history_files=table.csv")
    twice = pd.concat([DAYS[3], DAYS[3][:1].assign(id=-1)])
    assert [row[1:] for row in got] == [row[1:] for row in expected([*DAYS[:3], twice])]


@pytest.mark.parametrize(
    ("tail", "words"),
    [
        ([DAYS[5][:8]], "the same events or repeats"),
        ([DAYS[5].assign(amount=0)], "the same events or repeats"),
        ([DAYS[5], DAYS[6], DAYS[5][10:11]], "which came first"),
    ],
    ids=["part of the day", "the day with other values", "a row twice, among later days"],
)
def test_what_cannot_be_told_is_refused(tail, words, capsys):
    pd.concat([*DAYS[:5], *tail]).to_csv("table.csv", index=False)
    assert words in error_of(capsys, *DAILY, THE_DAY, "--history_files=table.csv")


def test_rows_without_a_label_are_counted_and_their_label_is_missing():
    Path("old.csv").write_text(
        "card,at,known,y\nA,2024-03-01 00:00,2024-03-01 00:01,0\nA,2024-03-02 23:00,2024-03-02 23:01,1\n"
    )
    Path("new.csv").write_text(
        "card,at,known\n" + "".join(f"A,2024-03-03 09:{n}0,2024-03-03 09:{n}1\n" for n in range(3))
    )
    features = {
        "count": {"from": "h.at", "steps": [{"window": {"within": "1h", "statistic": "count"}}]},
        "frauds": {"from": "h.y", "steps": [{"window": {"within": "1d", "statistic": "sum"}}]},
    }
    history = {"h": {"by": "card", "time": "at", "known_at": "known"}}
    config = {"history": history, "label_columns": ["y"], "other_columns": "drop", "features": features}
    Path("small.json").write_text(json.dumps(config))
    finished("--config=small.json", "--input=old.csv", output="small")
    out = finished("--transform_fn=small", "--input=new.csv", "--history_files=old.csv")
    assert out.to_pandas()[["count", "frauds"]].values.tolist() == [[0, 1], [1, 1], [2, 1]]
    assert "take those labels as missing" in Path("o/manifest.json").read_text()


def test_rows_without_a_label_must_say_when_it_is_known_if_a_window_may_hold_them(capsys):
    flags = [THE_DAY, "--history_files=days/{date-4..date-1}.csv"]
    DAYS[5].drop(columns=["fraud", "known"]).to_csv(path_of(5), index=False)
    assert "disputes.fraud may hold" in error_of(capsys, *DAILY, *flags)
    for known in (None, START + 9 * DAY):
        day = DAYS[5].assign(known=known)
        day.drop(columns="fraud").to_csv(path_of(5), index=False)
        assert written(*flags) == expected([*DAYS[:5], day.assign(known=START + 9 * DAY)])


def test_each_history_may_have_files_of_its_own():
    shutil.copytree("days", "labelled", ignore=shutil.ignore_patterns("*-0[67].csv"))
    history = {"card": {"files": "days/{date-3..date-2}.csv"}, "disputes": {"files": "labelled"}}
    Path("day.json").write_text(json.dumps({"history": history}))
    assert written(THE_DAY, "--config=day.json") == expected()


def test_scoring_takes_rows_without_a_label_for_events():
    tftflow.load("fit").export(None, "model")
    flags = ["--model=model", "--max_bad_rows=9", f"--input={path_of(5)}", "--history_files=days"]
    assert finished(*flags).to_pandas()[FEATURES].values.tolist() == expected(scores=True)
    entry = json.loads(next(Path("model").rglob("manifest.json")).read_text())["history"]["card"]
    assert (entry["longest_silence"], entry["earliest"]) == (HOUR, None)


def test_dedup_without_a_history_sees_earlier_days_too(capsys):
    Path("plain.json").write_text(json.dumps(CONFIG | {"history": {}, "features": {"fee": []}}))
    finished("--config=plain.json", f"--input={path_of(0)}", output="fit")
    ids = finished(*DAILY, THE_DAY, "--history_files=days").to_pandas().id.tolist()
    assert ids == [row[0] for row in expected()]
    assert main(["check", "--config=plain.json", THE_DAY, "--history_files=days"]) == 2
    assert "--history_files: a fit takes its events from its input" in capsys.readouterr().err


def test_days_that_are_missing_are_refused_unless_the_history_is_complete(capsys):
    short = error_of(capsys, *DAILY, THE_DAY, "--history_files=days/{date-2..date-1}.csv")
    assert "no events before 2024-03-05T00:00:00" in short and "silence was 1.0 hours" in short
    Path(path_of(3)).unlink()
    assert "after 2024-03-03T23:00:00" in error_of(capsys, *DAILY, THE_DAY, "--history_files=days")
    Path("day.json").write_text(json.dumps({"history": {name: {"complete": True} for name in CONFIG["history"]}}))
    assert written(THE_DAY, "--history_files=days", "--config=day.json") == expected([*DAYS[:3], *DAYS[4:6]])


def test_a_fit_of_0_3_0_refuses_a_dead_feed_too(capsys):
    stored = ROOT / "tests/release/v0_3_0/jobs/payments"
    shutil.unpack_archive(stored / "output.zip", "stored")
    fit = next(Path("stored").rglob("manifest.json")).parent
    Path("june.csv").write_text((stored / "next.csv").read_text().replace("2024-03-", "2024-06-"))
    error = error_of(capsys, f"--transform_fn={fit}", "--input=june.csv", f"--history_files={stored / 'in.csv'}")
    assert "no events after 2024-03-10T21:44:05 and before 2024-06-11" in error
