"""A whole job with computed columns, a lookup, target encoding, a sample and a shuffle, against pandas."""

import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import yaml
from numpy.testing import assert_allclose, assert_array_equal

import tftflow
from support import manifest_of, read_examples, run_job
from tftflow.cli.main import main

ROWS = 3000
CONFIG = """
input: {files: rows.csv}
lookups:
  shops: {files: shops.csv, on: shop}
columns:
  age: year - shops.opened
  late: delay > 15
  row: id
filter: ["delay IS NOT NULL", "shops.opened IS NULL OR shops.opened > 1990"]
splits: {column: year, before: {train: 2018}, rest: eval}
sample: {fraction: 0.25, where: NOT late, splits: [train], weight: weight}
label_columns: [late]
keep: [row, shops.region]
other_columns: drop
features:
  age: [{fill: 0}, scale_to_z_score]
  doubled: {from: {feature: age}, steps: [{python: "steps.py:double"}]}
  usual: {from: price, steps: [{aggregate: {key: shops.region}}, {fill: 0}]}
  by_shop: {from: shop, steps: [{target_encode: late}]}
  by_id: {from: id, steps: [{target_encode: {label: late, smoothing: 1}}]}
  by_pair: {from: pair, steps: [{target_encode: {label: late, smoothing: 1}}]}
output: {shuffle: true}
"""
FEATURES = ["age", "doubled", "usual", "by_shop", "by_id", "by_pair"]


def write_inputs(folder):
    draw = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(ROWS), "pair": np.arange(ROWS) // 2, "shop": draw.choice([*"abcde"], ROWS)})
    rows["year"], rows["price"] = draw.integers(2010, 2020, ROWS), draw.integers(0, 99, ROWS)
    rows["delay"] = draw.choice([0, 30, np.nan], ROWS, p=[0.45, 0.45, 0.1])
    shops = pd.DataFrame({"shop": [*"abcd"], "opened": [1980, 2000, 2001, 2005], "region": ["n", "n", "s", "s"]})
    rows.to_csv(folder / "rows.csv", index=False)
    shops.to_csv(folder / "shops.csv", index=False)
    (folder / "steps.py").write_text("def double(x):\n    return 2 * x\n")
    (folder / "job.yaml").write_text(CONFIG)
    return rows, shops


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("derived")
    write_inputs(folder)
    assert run_job(f"--config={folder / 'job.yaml'}", f"--output={folder / 'out'}") == 0
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    """What serving gives for each row that passes the filter."""
    rows = pd.read_csv(folder / "rows.csv").merge(pd.read_csv(folder / "shops.csv"), "left")
    rows = rows[rows.delay.notna() & ~(rows.opened <= 1990)].set_index("id", drop=False)
    rows["late"], age = rows.delay > 15, (rows.year - rows.opened).fillna(0)
    train = rows[rows.year < 2018]
    rows["age"] = (age - age[train.index].mean()) / age[train.index].std(ddof=0)
    rows["doubled"], rows["usual"] = 2 * rows.age, rows.region.map(train.groupby("region").price.mean()).fillna(0)
    for name, smoothing in (("shop", 20), ("id", 1), ("pair", 1)):
        groups, mean = train.groupby(train[name].values).late, train.late.mean()
        rows[f"by_{name}"] = (
            rows[name].map((groups.sum() + smoothing * mean) / (groups.size() + smoothing)).fillna(mean)
        )
    return rows


def table(output, split):
    rows = read_examples(output, split)
    return pd.DataFrame([{name: (values or [None])[0] for name, values in row.items()} for row in rows]).set_index(
        "row"
    )


def same(found, expected, names=FEATURES):
    for name in names:
        assert_allclose(found[name], expected[name], rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.job
def test_eval_rows_equal_pandas_and_are_shuffled(folder, expected):
    found = table(folder / "out", "eval")
    assert sorted(found.index) == list(expected.index[expected.year >= 2018]) and set(found.weight) == {1}
    assert abs(np.corrcoef(found.index, range(len(found)))[0, 1]) < 0.15
    same(found, expected.loc[found.index], [*FEATURES, "late"])
    regions = expected.region[found.index]
    assert [value and value.decode() for value in found["shops.region"]] == regions.replace({np.nan: None}).tolist()


@pytest.mark.job
def test_the_sample_thins_only_what_is_written_and_every_row_is_counted(folder, expected):
    found, train, manifest = table(folder / "out", "train"), expected[expected.year < 2018], manifest_of(folder / "out")
    same(found, expected.loc[found.index], ["age", "usual", "late"])
    assert found.late.sum() == train.late.sum() and (found.weight == np.where(found.late, 1, 4)).all()
    assert (found.late == 0).sum() == pytest.approx((~train.late).sum() / 4, rel=0.2)
    written = len(found) + len(expected) - len(train)
    assert manifest["rows"] == {"read": ROWS, "written": written, "rejected": 0, "filtered": ROWS - written}
    assert manifest["lookups"]["shops"]["matched"] == pytest.approx(expected.opened.notna().mean())
    features, labels, weights = next(iter(tftflow.load(folder / "out").dataset(batch_size=len(found))))
    assert sorted(features) == sorted(FEATURES)
    assert_array_equal([labels, weights], [found.late, found.weight])


@pytest.mark.job
@pytest.mark.parametrize("name", ["by_id", "by_pair", "by_shop"])
def test_training_values_tell_nothing_about_a_random_label(folder, expected, name):
    found = table(folder / "out", "train")
    assert abs(np.corrcoef(found[name], found.late)[0, 1]) < 0.1
    assert name == "by_shop" or np.corrcoef(expected[name][found.index], found.late)[0, 1] > 0.5  # these would tell


@pytest.mark.job
def test_a_moved_input_on_two_workers_gives_the_same_rows_in_the_same_order(folder, tmp_path):
    write_inputs(tmp_path)
    assert run_job(f"--config={tmp_path / 'job.yaml'}", f"--output={tmp_path / 'out'}", "--direct_num_workers=2") == 0
    pd.testing.assert_frame_equal(table(tmp_path / "out", "train"), table(folder / "out", "train"), atol=1e-6)


@pytest.mark.job
def test_serving_needs_no_label_table_or_aggregated_column(folder, expected, tmp_path):
    out, rows = tftflow.load(folder / "out"), expected.head(40)
    raw = rows[["id", "pair", "shop", "year"]].to_dict("records")
    same(out.transform(raw), rows)
    assert out.transform([raw[0] | {"delay": 16}])["late"].tolist() == [1]
    assert "late" not in out.transform([raw[0] | {"delay": None}])
    assert_allclose(out.inverse("age", rows.age), (rows.year - rows.opened).fillna(0), atol=1e-4)
    out.export(lambda features: features, tmp_path / "model")
    model = tf.saved_model.load(str(tmp_path / "model"))
    same(model.signatures["serving_raw"](**{name: tf.constant(rows[name].to_numpy()) for name in raw[0]}), rows)
    examples = [tf.train.Example() for _ in raw]
    for example, row in zip(examples, raw, strict=True):
        example.features.feature["shop"].bytes_list.value.append(row["shop"].encode())
        for name in ("id", "pair", "year"):
            example.features.feature[name].int64_list.value.append(row[name])
    same(model.signatures["serving_default"](tf.constant([one.SerializeToString() for one in examples])), rows)


@pytest.mark.job
@pytest.mark.parametrize("has_label", [True, False])
def test_transform_mode_uses_the_fitted_table_and_all_folds(folder, expected, tmp_path, has_label):
    # With ids of their own these are new rows, and none of them has a fold.
    unseen_id = expected.late[expected.year < 2018].mean()
    expected = expected.assign(id=expected.id + ROWS, by_id=unseen_id).set_index("id", drop=False)
    expected[["id", "pair", "shop", "year", *["delay"] * has_label]].to_csv(tmp_path / "rows.csv", index=False)
    shutil.copy(folder / "job.yaml", tmp_path)  # and neither shops.csv nor steps.py
    # Without a config, the sample is not inherited. With one, what reads the absent label is skipped.
    given = f"--input={tmp_path / 'rows.csv'}" if has_label else f"--config={tmp_path / 'job.yaml'}"
    assert run_job(given, f"--transform_fn={folder / 'out'}", f"--output={tmp_path / 'out'}") == 0
    found = pd.concat(
        [table(tmp_path / "out", split) for split in manifest_of(tmp_path / "out")["splits"]]
    ).sort_index()
    assert set(found) == {*FEATURES, "shops.region", *["late"] * has_label}
    same(found, expected, FEATURES + ["late"] * has_label)


@pytest.mark.job
def test_transform_mode_follows_a_sample_in_its_own_config(folder, tmp_path):
    flags = [f"--config={folder / 'job.yaml'}", f"--transform_fn={folder / 'out'}", f"--output={tmp_path / 'out'}"]
    assert run_job(*flags) == 0
    pd.testing.assert_series_equal(table(tmp_path / "out", "train").weight, table(folder / "out", "train").weight)


@pytest.mark.job
def test_the_plan_the_report_and_show_tell_of_it(folder, expected, capsys):
    assert main(["check", f"--config={folder / 'job.yaml'}"]) == 0
    plan = capsys.readouterr().out
    assert all(part in plan for part in ("Lookup shops: 4 rows", "year - shops.opened", "25% of the rows", "Shuffled"))
    assert main(["show", str(folder / "out")]) == 0
    for page in (capsys.readouterr().out, (folder / "out/report.html").read_text()):
        assert f"{expected.opened.notna().mean():.1%}" in page and "year - shops.opened" in page


@pytest.mark.job
def test_user_code_gets_derived_columns(tmp_path):
    rows, shops = write_inputs(tmp_path)
    (tmp_path / "code.py").write_text(
        "import tensorflow as tf, tensorflow_transform as tft\n"
        "def preprocessing_fn(inputs):\n"
        "    age = tft.sparse_tensor_to_dense_with_shape(inputs['age'], [None, 1], 0)\n"
        "    return {'age': tft.scale_to_0_1(age[:, 0])}\n"
    )
    config = {name: yaml.safe_load(CONFIG)[name] for name in ("input", "columns")} | {"keep": ["row"]}
    config["lookups"] = {"shops": {"files": "shops.csv", "on": "shop"}}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(config | {"preprocessing": {"module_file": "code.py"}}))
    assert run_job(f"--config={tmp_path / 'job.yaml'}", f"--output={tmp_path / 'out'}") == 0
    age = (rows.year - rows.merge(shops, "left").opened).fillna(0)
    assert_allclose(table(tmp_path / "out", "train").sort_index().age, age / age.max(), atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "parts"),
    [
        ("year - shops.opened", "year - shops.opend", ["job.yaml:6", "shops.opened"]),
        ("year - shops.opened", "SQR(year)", ["job.yaml:6", "SQRT"]),
        ("year - shops.opened", "SUM(year)", ["job.yaml:6", "aggregate"]),
        ("year - shops.opened", "(SELECT 1)", ["job.yaml:6", "subquery"]),
        ("year - shops.opened", "year + shop", ["job.yaml:6", "string"]),
        ("year - shops.opened", "age + 1", ["job.yaml:6", "circle"]),
        ("  row: id", "  row: id\n  price: id", ["job.yaml:9", "already a column"]),
        ('"delay IS NOT NULL"', "delay", ["job.yaml:9", "true or false"]),
        ("on: shop}", "on: {shop: region}}", ["job.yaml:4", "2 rows have the key region = 'n'"]),
        ("on: shop}", "on: {shop: opened}}", ["job.yaml:4", "cannot match", "1980"]),
        ("on: shop}", "on: shop, colums: [region]}", ["job.yaml:4", "'columns'"]),
        ("files: shops.csv", "files: shop.csv", ["job.yaml:4", "shop.csv"]),
        ("{feature: age}", "{feature: doubled}", ["job.yaml:17", "circle"]),
        ("{feature: age}", "{feature: aeg}", ["job.yaml:17", "'age'"]),
        ("steps.py:double", "steps.py:triple", ["job.yaml:17", "triple"]),
        ("from: price", "from: late", ["job.yaml:18", "target_encode"]),
        ("splits: [train]", "splits: [trian]", ["job.yaml:11", "'train'"]),
        ("weight: weight", "weight: age", ["job.yaml:11", "two outputs"]),
        ("fraction: 0.25", "fraction: 0.25, wher: x", ["job.yaml:11", "'where'"]),
    ],
)
def test_check_refuses(tmp_path, capsys, old, new, parts):
    write_inputs(tmp_path)
    (tmp_path / "job.yaml").write_text(CONFIG.replace(old, new))
    assert main(["check", f"--config={tmp_path / 'job.yaml'}"]) == 2
    error = capsys.readouterr().err
    assert all(part in error for part in parts), error


def test_what_a_label_reads_gets_no_default_feature_and_a_warning_when_named(tmp_path, capsys):
    write_inputs(tmp_path)
    config = "input: {files: rows.csv}\ncolumns: {late: delay > 15}\nlabel_columns: [late]\n"
    for more, features, warns in (("", 6, False), ("features: {delay: [scale_to_0_1]}", 7, True)):
        (tmp_path / "job.yaml").write_text(config + more)
        assert main(["check", f"--config={tmp_path / 'job.yaml'}", "--max_bad_rows=100%"]) == 0
        said = "".join(capsys.readouterr())
        assert f"Features: {features}," in said and ("leakage" in said) == warns
