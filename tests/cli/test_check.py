"""What `check` and `init` print and refuse. No pipeline runs here."""

import datetime
import re
import subprocess
import sys

import pytest

from support import ROOT
from tftflow.cli.main import main
from tftflow.config.request import parse_request
from tftflow.errors import TftflowError
from tftflow.plan.planning import make_plan


@pytest.fixture(autouse=True)
def orders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "orders.csv").write_text("price,shop,note,[red]x\n1.5,a,,1\n2.5,b,hi,2\n")


@pytest.fixture
def refusal(tmp_path, capsys):
    def check(*flags, config=None, command="check"):
        if config:
            (tmp_path / "c.yaml").write_text(config)
        before = sorted(tmp_path.rglob("*"))
        assert main([command, "--input=orders.csv", *flags, *(["--config=c.yaml"] if config else [])]) == 2
        error = capsys.readouterr().err
        assert "Traceback" not in error and sorted(tmp_path.rglob("*")) == before
        return error

    return check


def test_every_mistake_comes_in_one_go_with_its_line_and_the_nearest_name(refusal):
    error = refusal(
        config="""\
lable_columns: [shop]
output: {num_shards: many}
keep: [price]
features:
  price: [scale_to_z_score]
  a: {from: prise, steps: [log]}
  b: {from: price, steps: [scale_to_zscore]}
  c:
    from: price
    steps:
      - bucketize:
          num_bukets: 3
  shop: [log]
  d: {from: price, steps: [{scale_to_0_1_per_key: {key: shopp}}]}
  d: {from: [price, price]}
filter: [{column: pric, op: ">", value: 0}]
"""
    )
    expected = {
        1: "Did you mean 'label_columns'",
        2: "output.num_shards",
        5: "two outputs are named 'price'",
        6: "Did you mean 'price'",
        7: "Did you mean 'scale_to_z_score'",
        12: "Did you mean 'num_buckets'",
        13: "log takes int, float.* but gets string",
        15: "'d' is already set on line 14",
        16: "Did you mean 'price'",
    }
    for line, text in expected.items():
        assert re.search(rf"c\.yaml:{line}: .*{text}", error), (line, error)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ("shop: [split, one_hot]", "takes int, bool"),
        ("price: [{cast: int}, one_hot]", "needs ids"),
        ("shop: [split, {hash_strings: 5}, one_hot]", "multi_hot"),
        ("shop: [split, {hash_strings: 5}, tfidf, abs]", "must be the last step"),
        ("shop: [split, {cast: int}, {scale_to_0_1: {elementwise: true}}]", "cannot be elementwise on a list"),
        ("price: [{scale_to_0_1_per_key: {key: shop, elementwise: true, key_vocabulary_filename: k}}]", "as in TFT"),
        ("price: [{scale_by_min_max: {output_min: 2}}]", "less than output_max"),
        ("price: [bucketize]", "needs `num_buckets`"),
        ("price: [{bucketize: {num_buckets: 2, weights: shop}}]", "needs one number a row"),
        ("price: [{apply_buckets: [2, 1]}]", "rising order"),
        ("price: [{fill: avg}]", "'avg' is not allowed"),
        ("price: [{fill: {value: none}}]", "needs a number"),
        ("shop: [{fill: mean}]", "cannot take the mean of text"),
        ("shop: [{regex_replace: '('}]", "RE2"),
        ("shop: [{apply_vocabulary: {file: nowhere.txt}}]", "there is no file"),
        ("shop: [{apply_vocabulary: {feature: price}}]", "no feature 'price' has a vocabulary"),
        ("shop: [{apply_vocabulary: {feature: shop}}, compute_and_apply_vocabulary]", "waits for itself"),
        ("note: {from: price}", "two outputs are named 'note'"),
        ("y: {from: [price, price], steps: [{pca: 3}]}", "3 components from 2"),
    ],
)
def test_steps_that_cannot_work_are_refused(refusal, features, message):
    assert re.search(rf"c\.yaml:2: .*{re.escape(message)}", refusal(config=f"features:\n  {features}\n"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--outptu=x"], "Did you mean '--output'"),
        (["--over=true"], "Did you mean '--overwrite'"),
        (["--overwrite"], "Every flag takes a value"),
        (["--mode=analyse"], "--mode: mode: 'analyse' is not allowed. Did you mean 'analyze'"),
        (["--mode=transform"], "Give --transform_fn"),
        (["--transform_fn=."], "has no transform_fn/saved_model.pb"),
        (["--transform_fn=fits/{latest}"], "has a _SUCCESS"),
        (["--labels=shop"], "Use --label_columns"),
        (["--label", "shop"], "Use --label_columns"),
        (["--label_columns=shoq"], "--label_columns: the input has no column 'shoq'. Did you mean 'shop'"),
        (["--max_bad_rows=-1"], "neither a count"),
        (["--custom_config={"], "is not JSON"),
        (["--output=out/{data}/{date+1}"], "{date+1} in"),
        (["--output=."], "did not write"),
        (["--module_file=nowhere.py"], "not a .py file that exists"),
        (["more.csv"], "put a glob in quotes"),
    ],
)
def test_flags(refusal, flags, message):
    assert message in refusal(*flags)


def test_a_refused_run_leaves_nothing(refusal):
    assert "exclude each other" in refusal(
        "--output=o", "--module_file=m.py", config="features: {price: []}", command="run"
    )
    assert "There is no output" in refusal(command="run")


def test_dataflow_is_not_given_local_paths(refusal):
    cloud = ["--runner=DataflowRunner", "--project=p", "--region=r", "--temp_location=gs://b/t"]
    error = refusal("--output=o", "--scratch_dir=s", *cloud, command="run")
    assert [flag in error for flag in ("--input: Dataflow's", "--output: ", "--scratch_dir: ")] == [True] * 3


def test_a_flag_wins_and_the_configs_paths_are_relative_to_it(tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/c.yaml").write_text("input: {files: ../orders.csv}\noutput: {path: out, num_shards: 3}")
    settings = parse_request(["--config=conf/c.yaml", "--num_shards", "5"]).settings
    assert settings.input.files == (str(tmp_path / "orders.csv"),)
    assert (settings.output.path, settings.output.num_shards) == (str(tmp_path / "conf/out"), 5)


def test_placeholders(tmp_path):
    for day in (26, 27, 29):
        (tmp_path / f"2024-02-{day}.csv").write_text("x\n1\n")
    flags = ["--input={date-3..date-1}.csv", "--output=out/{date-1}/{run_id}"]
    plan = make_plan(parse_request([*flags, "--run_date=2024-03-01"]))
    assert [file.path[-9:] for file in plan.job_spec.source.files] == ["02-27.csv", "02-29.csv"]
    assert "2024-02-28" in plan.warnings[0]
    assert plan.settings.output.path == f"{tmp_path}/out/2024-02-29/{plan.run_id}"
    with pytest.raises(TftflowError, match=str(datetime.datetime.now(datetime.UTC).year - 1)[:3]):
        make_plan(parse_request(flags))


def test_the_plan_says_why_a_column_is_dense_or_sparse(tmp_path, capsys):
    (tmp_path / "m.py").write_text("def preprocessing_fn(inputs):\n    return {'price': inputs['price']}\n")
    assert main(["check", "--input=orders.csv", "--module_file=m.py"]) == 0
    plan = capsys.readouterr().out
    assert re.search(r"price +float +dense \[batch\] .*every", plan) and re.search(
        r"note +string +sparse .*missing", plan
    )
    assert "[red]x" in plan
    assert main(["check", "--input=orders.csv", "--module_file=m.py", "--infer_feature_shape=false"]) == 0
    assert re.search(r"price +float +sparse .*infer_feature_shape", capsys.readouterr().out)


def test_init_prints_a_config_that_runs_as_it_is_and_points_things_out(tmp_path, capsys):
    rows = [f"{n},u{n},2024-01-{n + 1:02},same,the {n}th of a few words,{n % 3}.5,{n % 2}" for n in range(25)]
    (tmp_path / "t.csv").write_text("\n".join(['order_id,user,day,const,"a: #text",null,no', *rows]))
    assert main(["init", "--input=t.csv", "--label_columns=no"]) == 0
    config = capsys.readouterr().out
    for hint, name in [
        ("an id", "user"),
        ("A date", "day"),
        ("Constant", "const"),
        ("free text", '"a: #text"'),
    ]:
        assert re.search(rf"# .*{hint}.*\n  {name}:", config)
    assert re.search(r"# order_id looks like an id.*\ndrop: \[order_id\]", config)
    (tmp_path / "c.yaml").write_text(config)
    written, default = (
        make_plan(parse_request([*flags, "--output=o"]))
        for flags in (["--config=c.yaml"], ["--input=t.csv", "--label_columns=no"])
    )
    steps = [
        {name: list(map(str, chain.steps)) for name, chain in plan.job_spec.recipe.chains.items()}
        for plan in (written, default)
    ]
    del steps[1]["order_id"]
    assert steps[0] == steps[1] and len(steps[0]) == 6


def test_the_step_reference_is_what_the_table_says():
    page = subprocess.run(
        [sys.executable, ROOT / "scripts/step_reference.py"], capture_output=True, text=True, check=True
    )
    assert page.stdout == (ROOT / "docs/steps.md").read_text(), "run `make docs`"
