"""--cache_dir: whatever happens to the files, the settings or the cache, the fit is the uncached one."""

import gzip
import itertools
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import tftflow
from support import manifest_of, run_job
from tftflow.columns.read_spec import InputFile
from tftflow.execution.fit import cache
from tftflow.execution.fit.cache import SummaryCache
from tftflow.execution.read import find_blocks

CONFIG = {
    "input": {"files": "days/*.csv", "max_bad_rows": 9, "types": {"x": "float"}},
    "checks": [{"unique": "shop", "action": "warn"}, {"expect": "x < 8", "action": "warn"}],
    "features": {
        "x": ["scale_to_z_score"],
        "n": [{"fill": "median"}, "scale_to_z_score"],
        "shop": ["compute_and_apply_vocabulary"],
    },
    "mode": "analyze",
}
_numbers = itertools.count()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("days")
    for number in range(3):
        write_day(number, number)


def write_day(number, seed):
    """Every day has the same size, the same median of n, and one bad row."""
    draw = np.random.default_rng(seed)
    rows = zip(
        draw.integers(10, size=60), ["4", "5", "", "5", "5", "7"] * 10, draw.choice([*"abcdef"], 60), strict=True
    )
    Path(f"days/{number}.csv").write_text(
        "x,n,shop\n" + "".join(f"{x},{n},{shop}\n" for x, n, shop in rows) + "bad,5,a\n"
    )


def fitted(config, *flags):
    Path("job.yaml").write_text(yaml.safe_dump(config))
    output = f"out{next(_numbers)}"
    assert run_job("--config=job.yaml", f"--output={output}", "--cache_dir=cache", *flags) == 0
    return output, tuple(manifest_of(output)["cache"].values())


def good_rows():
    rows = pd.concat(pd.read_csv(path, na_values="bad") for path in Path("days").iterdir())
    return rows.dropna(subset="x")


def assert_fit_is_pandas(config, reused, read):
    (output, use), rows = fitted(config), good_rows()
    rows, manifest = rows.query("x > 2") if "filter" in config else rows, manifest_of(output)
    assert use == (reused, read)
    for name, values in {"x": rows.x, "n": rows.n.fillna(rows.n.median())}.items():
        assert [manifest["fitted"][name][-1][key] for key in ("mean", "std")] == pytest.approx(
            [values.mean(), values.std(ddof=0)], rel=1e-12
        )
    ranked = sorted(rows.shop.value_counts().items(), key=lambda item: item[::-1], reverse=True)
    assert Path(output, "transform_fn/assets/shop").read_text().split() == [token for token, _ in ranked]
    assert [check["failing"] for check in manifest["checks"]] == [len(rows) - 6, (rows.x >= 8).sum()]
    rejected = [
        json.loads(line) for path in Path(output, "rejected").iterdir() for line in path.read_text().splitlines()
    ]
    assert manifest["rows"]["rejected"] == len(rejected) == reused + read and manifest["rows"]["written"] == len(rows)
    return output


@pytest.mark.job
def test_the_fit_follows_the_files_and_the_config(monkeypatch):
    assert_fit_is_pandas(CONFIG, 0, 3)
    write_day(3, 3)
    cached = assert_fit_is_pandas(CONFIG, 3, 1)
    assert run_job("--config=job.yaml", "--output=uncached") == 0
    for path in Path("uncached").glob("statistics/*/*/*.pb"):
        assert _statistics(path) == pytest.approx(_statistics(Path(cached, *path.parts[1:])))

    os.remove("days/0.csv")
    before = os.stat("days/1.csv")
    write_day(1, 7)
    os.utime("days/1.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat("days/1.csv").st_size == before.st_size
    with open("days/2.csv", "a") as file:
        file.write("9,5,f\n")
    assert_fit_is_pandas(CONFIG, 1, 2)

    assert_fit_is_pandas(CONFIG | {"filter": ["x > 2 OR x IS NULL"]}, 0, 3)
    monkeypatch.setattr(cache, "_release", lambda: "another")
    assert_fit_is_pandas(CONFIG, 0, 3)


def _statistics(path):
    from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

    features = DatasetFeatureStatisticsList.FromString(path.read_bytes()).datasets[0].features
    return [value for one in features for value in (one.num_stats.mean, one.num_stats.median, one.string_stats.unique)]


@pytest.mark.job
def test_a_later_pass_is_read_again_when_what_it_applies_has_changed(monkeypatch):
    monkeypatch.setattr(find_blocks, "CUT_BYTES", 150)  # so that each file has several parts
    assert_fit_is_pandas(CONFIG, 0, 3)
    assert_fit_is_pandas(CONFIG, 3, 0)
    Path("days/3.csv").write_text("x,n,shop\n" + "1,9,a\n" * 300 + "bad,5,a\n")
    assert_fit_is_pandas(CONFIG, 0, 4)


@pytest.mark.job
def test_user_code_is_cached_by_what_its_graph_holds():
    Path("m.py").write_text(
        "import pathlib\nimport tensorflow as tf\nimport tensorflow_transform as tft\n"
        "def preprocessing_fn(inputs):\n"
        "    ids = tft.apply_vocabulary(inputs['shop'], str(pathlib.Path('shops.txt').absolute()))\n"
        "    x = inputs['x'] * float(pathlib.Path('factor.txt').read_text()) + tf.cast(ids, tf.float32)\n"
        "    return {'mean': 0 * x + tft.mean(x), 'shop': tft.compute_and_apply_vocabulary(inputs['shop'])}\n"
    )

    def check(factor, shops, use):
        Path("factor.txt").write_text(str(factor))
        if shops:
            Path("shops.txt").write_text("\n".join(shops))
        output, found = fitted({"input": CONFIG["input"], "mode": "analyze"}, "--module_file=m.py")
        rows, known = good_rows(), Path("shops.txt").read_text().split()
        expected = (rows.x * factor + rows.shop.map(known.index)).mean()
        assert tftflow.load(output).transform([{"x": 0.0, "shop": "a"}])["mean"][0] == pytest.approx(expected)
        assert found == use

    check(2, "abcdef", (0, 3))
    write_day(3, 3)
    check(2, None, (3, 1))
    check(3, None, (0, 4))
    check(3, "fedcba", (0, 4))


@pytest.mark.job
def test_a_cache_that_cannot_be_written_costs_only_speed():
    Path("cache").write_text("a file")
    output = assert_fit_is_pandas(CONFIG, 0, 3)
    assert sum("Cannot write to the cache" in warning for warning in manifest_of(output)["warnings"]) == 1


def test_a_damaged_or_misplaced_entry_is_ignored():
    cache, file = SummaryCache("cache", "job"), InputFile("a.csv", 1, "1")
    key = cache.key(file)
    assert cache.remembered(key, lambda: list(range(1000))) == cache.remembered(key, list)
    (path,) = Path("cache").iterdir()
    whole = path.read_bytes()
    flips = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(10, len(whole) - 16, 37)]
    for content in [b"", b"text", whole[:-1], whole[: len(whole) // 2], *flips]:
        path.write_bytes(content)
        assert cache.read(key, {}) is None
    other = cache.key(InputFile("a.csv", 1, "2"))
    path.with_name(f"{other}.gz").write_bytes(whole)
    assert cache.read(other, {}) is None


def test_runs_that_share_a_cache_never_see_half_an_entry():
    cache, content = SummaryCache("cache", "job"), np.random.default_rng(0).bytes(200_000)

    def write_then_read(_):
        with cache.writing("key", pytest.fail, {}) as put:
            put(content)
        return list(cache.read("key", {}))

    with ThreadPoolExecutor(4) as pool:
        assert all(found == [content] for found in pool.map(write_then_read, range(40)))


class _Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def _framed(tree):
    content = json.dumps([tree, 0]).encode()
    return len(content).to_bytes(8, "little") + content


@pytest.mark.parametrize(
    "content",
    [pickle.dumps(_Touch()), _framed(["object", "subprocess", "Popen", None, ["dict"]]), _framed(["shared", "x"])],
)
def test_an_entry_is_data_and_runs_nothing(content):
    os.mkdir("cache")
    Path("cache/key.gz").write_bytes(gzip.compress(b"key" + content))
    assert SummaryCache("cache", "job").read("key", {}) is None and not Path("ran").exists()


@pytest.mark.slow
def test_every_kind_of_summary_comes_back_from_the_cache():
    features = {
        "buckets": {"from": "x", "steps": [{"bucketize_per_key": {"key": "shop", "num_buckets": 2}}]},
        "normal": {"from": "x", "steps": ["scale_to_gaussian"]},
        "axes": {"from": ["x", "n"], "steps": [{"pca": 1}, "keep_missing"]},
        "terms": {"from": "shop", "steps": ["split", {"hash_strings": 9}, "tfidf"]},
        "risk": {"from": "shop", "steps": [{"target_encode": {"label": "x"}}]},
    }
    Path("m.py").write_text(
        "import tensorflow_transform as tft\n"
        "def preprocessing_fn(inputs):\n"
        "    x, shop = inputs['x'], inputs['shop']\n"
        "    return {'a': tft.bucketize(x, 3), 'b': tft.scale_to_z_score_per_key(x, shop), 'c': tft.scale_to_0_1(x),\n"
        "            'd': tft.scale_to_gaussian(x),\n"
        "            'e': tft.experimental.compute_and_apply_approximate_vocabulary(shop, top_k=3)}\n"
    )
    for more in ({"features": features}, {"preprocessing": {"module_file": "m.py"}}):
        (first, _), (second, use) = (fitted({"input": CONFIG["input"], **more}) for _ in range(2))
        assert use == (3, 0)
        pd.testing.assert_frame_equal(*(tftflow.load(output).to_pandas() for output in (first, second)))


@pytest.mark.job
def test_a_python_step_is_read_again_when_its_data_file_has_changed():
    Path("s.py").write_text("FACTOR = float(open('factor.txt').read())\ndef scaled(x):\n    return x * FACTOR\n")
    config = CONFIG | {"features": {"x": [{"python": "s.py:scaled"}, "scale_to_z_score"]}}
    for factor, use in [(2, (0, 3)), (2, (3, 0)), (3, (0, 3))]:
        Path("factor.txt").write_text(str(factor))
        output, found = fitted(config)
        assert (manifest_of(output)["fitted"]["x"][1]["mean"], found) == (
            pytest.approx(good_rows().x.mean() * factor),
            use,
        )
