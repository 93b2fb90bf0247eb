"""`tftflow show` and `tftflow diff` give what a module's analyzers learnt."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest

from jobs import finished, job
from tftflow.cli.main import main

pytestmark = pytest.mark.job

PRELUDE = """x, k = tf.reshape(inputs['x'], [-1]), tf.reshape(inputs['k'], [-1])
zeros, out = tf.zeros_like(x), {}
import apache_beam as beam
total = beam.FlatMap(lambda batch: batch[0]) | beam.CombineGlobally(sum)
"""
CALLS = [
    "out['z'] = tft.scale_to_z_score(x)",
    "out['z_log'] = tft.scale_to_z_score(tf.math.log(x))",
    "out['unit'] = tft.scale_to_0_1(x)",
    "out['unit_twice'] = tft.scale_to_0_1(2 * x)",
    "out['bucket'] = tft.bucketize(x, 2)",
    "out['by_key'] = tft.scale_to_z_score_per_key(x, k)",
    "out['in_file'] = tft.scale_to_0_1_per_key(x, k, key_vocabulary_filename='ranges')",
    "out['key_bucket'] = tft.bucketize_per_key(x, k, 2)",
    "out['ratio'] = zeros + tft.sum(x) / tft.sum(x * x)",
    "out['normal'] = tft.scale_to_gaussian(x)",
    "out['spread'] = zeros + tft.covariance(tf.stack([x, -x], 1), tf.float32)[0, 1]",
    "out['wide'] = zeros + tft.max(x[:, None] + tf.zeros([1001]), reduce_instance_dims=False)[0]",
    "out['total'] = zeros + tft.experimental.ptransform_analyzer([x], total, [tf.float32], [[]], name='own')[0]",
    "out['id'] = tft.compute_and_apply_vocabulary(k, vocab_filename='keys')",
]


def fit(output, scale, calls):
    rows = "x,k\n" + "".join(f"{scale * x},{k}\n" for x, k in [(1.0, "a"), (2.0, "a"), (3.0, "b")])
    return finished(job(rows, PRELUDE + "\n".join([*calls, "return out"])), output=output)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """Beside it is "new", on values 100 times as large, and with the calls in the opposite order."""
    with contextlib.chdir(tmp_path_factory.mktemp("module_values")):
        fit("new", 100, [*reversed(CALLS), "out['added'] = zeros + tft.mean(x)"])
        yield fit("old", 1, CALLS)


def test_the_values_are_those_of_the_rows(old):
    def values(name):
        return old.manifest.fitted[name][0]

    assert values("scale_to_z_score of 'x' for 'z'") == {"step": "mean_and_var", "mean": 2, "var": pytest.approx(2 / 3)}
    assert values("scale_to_z_score of 'x' for 'z_log'")["mean"] == pytest.approx(np.log([1, 2, 3]).mean())
    assert values("scale_to_0_1 of 'x' for 'unit_twice'") == {"step": "min_and_max", "min": 2, "max": 6}
    assert values("bucketize of 'x' for 'bucket'")["boundaries"] == [[2]]
    assert values("scale_to_z_score_per_key of 'k', 'x' for 'by_key'")["mean"] == {"a": 1.5, "b": 3}
    assert values("scale_to_0_1_per_key of 'k', 'x'")["min"] == {"a": 1, "b": 3}
    assert [values(f"sum of 'x' for 'ratio'{number}")["sum"] for number in ("", " (2)")] == [6, 14]
    covariance = values("covariance of 'x' for 'spread'")["covariance"]
    np.testing.assert_allclose(covariance, np.cov([[1, 2, 3], [-1, -2, -3]], ddof=0), rtol=1e-5)
    assert values("own of 'x' for 'total'")["result"] == 6
    assert values("max of 'x' for 'wide'")["max"].startswith("1,001 values")


def test_diff_matches_the_calls_and_show_lists_them(old, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    capsys.readouterr()
    main(["diff", "old", "new"])
    section = capsys.readouterr().out.partition("Fitted values:")[2].partition("Drift")[0]
    lines = [line.strip() for line in section.splitlines()]
    assert "scale_to_z_score of 'x' for 'z': mean_and_var: mean 2 -> 200, var 0.666667 -> 6666.67" in lines
    assert len([line for line in lines if "->" in line]) == 15  # each analyzer but the vocabulary
    [added] = [line for line in lines if "only in" in line]
    assert added.startswith("mean of 'x' for 'added': recorded only in the new output: mean 200")
    assert main(["show", "new"]) == 0
    assert "mean=200, var=6666.67" in capsys.readouterr().out


def test_an_export_has_none_of_them(old):
    old.export(None, "export")
    [manifest] = Path("export").rglob("manifest.json")
    assert not any(json.loads(manifest.read_text())["fitted"].values())
