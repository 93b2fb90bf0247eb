"""Which configs the guards against leaks refuse, and which ordinary ones they let through. No job runs."""

import json
from pathlib import Path

import pytest
import yaml

from tftflow.config.request import parse_request
from tftflow.errors import TftflowError
from tftflow.plan.planning import make_plan

# `done` is always after `t`, and `left` is now before it and now after it.
ROWS = """u,t,done,left,y,amt,line
a,100,900,90,1,1,1
a,200,250,260,0,2,2
b,300,1900,299,1,3,3
b,400,450,700,0,4,4
"""
OWN = "history: {h: {by: u, time: t}}\n"
KNOWN = "history: {h: {by: u, time: t, known_at: done}}\n"
RAW = "label_columns: [y]\n"
LATE = "columns: {late: done - t > 100}\nlabel_columns: [late]\n"
BY_LABEL = "lookups: {L: {files: by_y.csv, 'on': y}}\n"
BIG = """label_columns: [big]
lookups: {A: {files: by_amt.csv, 'on': amt}}
columns: {big: amt > 2, half: 'DIV(amt, 2)'}
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(ROWS)
    Path("other.csv").write_text(ROWS)
    Path("by_y.csv").write_text("y,v\n0,10\n1,20\n")
    Path("by_amt.csv").write_text("amt,v\n1,5\n2,6\n3,7\n4,8\n")


def planned(text, **features):
    config = {"input": {"files": "in.csv"}, "features": features} | yaml.safe_load(text)
    Path("job.json").write_text(json.dumps(config))
    return make_plan(parse_request(["--config=job.json"]), "check")


def window(source, *steps):
    return {"from": source, "steps": [{"window": {"last": 9, "statistic": "sum"}}, *steps]}


def of_feature(name, *steps):
    return {"from": [{"feature": name}], "steps": list(steps)}


POOLING = [
    [{"aggregate": {"key": "u"}}],
    [{"scale_to_z_score_per_key": {"key": "u"}}],
    [{"scale_to_0_1_per_key": {"key": "u"}}],
    [{"scale_by_min_max_per_key": {"key": "u"}}],
    [{"bucketize_per_key": {"key": "u", "num_buckets": 2}}],
    [{"cast": "int64"}, "count_encode"],
    [{"cast": "int64"}, {"target_encode": {"label": "y"}}],
]


@pytest.mark.parametrize("steps", POOLING, ids=str)
def test_no_step_pools_other_rows_labels(steps):
    config = RAW + KNOWN + BY_LABEL + "columns: {twice: y * 2}"
    encoded = {"from": "u", "steps": [{"target_encode": {"label": "y"}}]}
    for carrier in (window("h.y"), window("h.twice"), window("h.L.v"), window("h.done"), encoded):
        chained = carrier | {"steps": [*carrier["steps"], *steps]}
        nested = {"inner": carrier, "middle": of_feature("inner", "abs"), "f": of_feature("middle", *steps)}
        for features in ({"f": chained}, nested):
            with pytest.raises(TftflowError, match=r"in 'f', .* own label away"):
                planned(config, **features)
    assert "f" in planned(config, f=window("h.amt", *steps)).job_spec.recipe.chains


def test_no_vocabulary_ranks_a_key_together_with_its_window_on_the_label():
    crossed = {"from": ["u", {"feature": "w"}], "steps": ["cross", "compute_and_apply_vocabulary"]}
    with pytest.raises(TftflowError, match=r"in 'f', .* own label away. Use `hash_strings`"):
        planned(RAW + KNOWN, w=window("h.y", {"cast": "int64"}), f=crossed)
    assert "f" in planned(RAW + KNOWN, w=window("h.amt", {"cast": "int64"}), f=crossed).job_spec.recipe.chains


@pytest.mark.parametrize(
    ("config", "feature", "words"),
    [
        (RAW + "history: {h: {by: y, time: t}}", window("h.amt"), "history.h.by is 'y', which is a label"),
        (
            RAW + "columns: {k: y + 1}\nhistory: {h: {by: [u, k], time: t}}",
            window("h.amt"),
            "by is 'k', which reads 'y', which is a label",
        ),
        (RAW + BY_LABEL + "history: {h: {by: L.v, time: t}}", window("h.amt"), "by is 'L.v', which reads 'y'"),
        (RAW + "history: {h: {files: other.csv, by: {y: amt}, time: t}}", window("h.line"), "history.h.by is 'y'"),
        (BIG + "history: {h: {by: half, time: t}}", window("h.line"), "'amt', which the label 'big' is computed from"),
        (LATE + "history: {h: {by: u, time: done}}", window("h.amt"), "history.h.time is 'done', which the label"),
        (LATE + "history: {h: {by: u, time: done, known_at: done}}", window("h.amt"), "history.h.time is 'done'"),
        (LATE + "history: {h: {by: u, time: done, known_at: t}}", window("h.amt"), "history.h.time is 'done'"),
        (
            "columns: {big: amt > 2, end: t + amt}\nlabel_columns: [big]\nhistory: {h: {by: u, time: end}}",
            window("h.line"),
            "time is 'end', which reads 'amt'",
        ),
        (
            RAW + "history: {h: {by: u, time: done}, g: {by: u, time: t, known_at: done}}",
            window("h.amt"),
            "history.g.known_at says is known only later",
        ),
        (
            "columns: {late: left > t}\nlabel_columns: [late]\n" + OWN,
            window("h.amt"),
            "If 't' is known by the row's time, add it to `known_columns`",
        ),
        (RAW + BY_LABEL + OWN, window("h.L.v"), "'h.L.v', which reads 'h.y', which is a label. That of an earlier"),
        (BIG + OWN, window("h.A.v"), "Give history.h.known_at"),
        (LATE + OWN, window("h.done"), "Give history.h.known_at"),
        (RAW + "history: {h: {by: u, time: t, order_by: y}}", window("h.amt"), "reads 'h.y', which is a label"),
        (
            RAW + "history: {h: {by: u, time: t}, g: {by: u, time: t, known_at: done}}",
            window("h.done"),
            "Give history.h.known_at",
        ),
        (
            RAW + "history: {h: {files: in.csv, by: u, time: t, known_at: t, ties: include}}",
            window("h.y"),
            "Remove history.h.ties",
        ),
        (RAW + "history: {h: {files: in.csv, by: {amt: y}, time: t}}", window("h.line"), "Give history.h.known_at"),
        (LATE + KNOWN, window("h.amt", {"aggregate": {"key": "u"}}), "'h.done', which the label 'late'"),
        (RAW + KNOWN, {"from": "done", "steps": [{"aggregate": {"key": "u"}}]}, "aggregate of 'done'"),
        (BIG, {"from": "A.v", "steps": [{"aggregate": {"key": "u"}}]}, "aggregate of 'A.v', which reads 'amt'"),
        (RAW, {"from": "u", "steps": [{"compute_and_apply_vocabulary": {"weights": "y"}}]}, "is weighted by 'y'"),
        (
            RAW + "columns: {w: 'IF(y = 1, 5, 1)'}",
            {"from": "amt", "steps": [{"bucketize_per_key": {"key": "u", "num_buckets": 2, "weights": "w"}}]},
            "is weighted by 'w', which reads 'y'",
        ),
        (
            RAW + "splits: {ratios: {train: 8, eval: 2}, by: [u, y]}",
            {"from": "u", "steps": [{"target_encode": {"label": "y"}}]},
            "splits.by has 'y', which is a label",
        ),
        (RAW + "lookups: {s: {files: in.csv, 'on': line, columns: [y]}}", {"from": "amt"}, "get its own 'y'"),
        (LATE + "lookups: {s: {files: in.csv, 'on': line, columns: [done]}}", {"from": "amt"}, "get its own 'done'"),
        (RAW + "known_columns: [y]", {"from": "amt"}, "No label is known in time"),
        (RAW + "known_columns: [amout]", {"from": "amt"}, "no column 'amout'"),
    ],
)
def test_a_refusal_names_the_route_and_the_setting(config, feature, words):
    with pytest.raises(TftflowError) as refusal:
        planned(config, f=feature)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("config", "feature"),
    [
        (LATE + OWN, window("h.amt")),
        (LATE + OWN, window("h.t")),
        (LATE + OWN, {"from": "t", "steps": [{"date_part": "hour"}]}),
        (LATE + KNOWN, window("h.late", "scale_to_z_score", {"bucketize": 2})),
        ("columns: {late: left > t}\nlabel_columns: [late]\nknown_columns: [t]\n" + OWN, window("h.amt")),
        (
            "columns: {late: left > t}\nlabel_columns: [late]\nhistory: {h: {by: u, time: t, known_at: left}}",
            window("h.late"),
        ),
        (
            "columns: {due: t + 1, gone: due + amt, late: due + 2 < gone}\nlabel_columns: [late]\n"
            "history: {h: {by: u, time: due, known_at: gone}}",
            window("h.late"),
        ),
        (RAW + "history: {h: {by: u, time: t, known_at: t}}", window("h.y")),
        (RAW + "history: {h: {files: other.csv, by: u, time: t, known_at: t, ties: include}}", window("h.y")),
        (RAW + KNOWN, window("h.y", {"cast": "int64"}, "compute_and_apply_vocabulary")),
        (RAW + "lookups: {s: {files: in.csv, 'on': line, columns: [amt]}}", {"from": "s.amt"}),
        (BIG + "known_columns: [amt]\nhistory: {h: {by: half, time: t}}", window("h.A.v")),
        (RAW, {"from": "amt", "steps": [{"bucketize": {"num_buckets": 2, "weights": "y"}}]}),
    ],
)
def test_an_ordinary_config_is_accepted_without_a_warning(config, feature):
    plan = planned(config, f=feature)
    assert not plan.job_spec.recipe.chains["f"].is_label
    assert not [warning for warning in plan.warnings if "leak" in warning]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (RAW + "columns: {kn: done + 60}\nhistory: {h: {by: u, time: t, known_at: kn}}", "u t left amt line"),
        (RAW + "columns: {wait: done - t}\n" + KNOWN, "u t left amt line"),
        (RAW + "history: {h: {files: in.csv, by: u, time: t, known_at: done}}", "u t left amt line"),
        (RAW + "history: {h: {files: other.csv, by: u, time: t, known_at: done}}", "u t done left amt line"),
        (RAW + "columns: {kn: t + 60}\nhistory: {h: {by: u, time: t, known_at: kn}}", "u t done left amt line"),
        (LATE, "u left y amt line"),
        (LATE + "known_columns: [t]", "u t left y amt line"),
        (BIG, "u t done left y line"),
        (RAW + BY_LABEL, "u t done left amt line"),
    ],
)
def test_only_what_is_known_in_time_gets_a_default_feature(config, expected):
    chains = planned(config).job_spec.recipe.chains
    assert [name for name, chain in chains.items() if not chain.is_label] == expected.split()
