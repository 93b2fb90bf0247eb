"""Every kind of job gives one result: on threads, on processes, and on a second engine whose bundles fail at random."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from apache_beam.runners.direct import executor

import tftflow
from support import manifest_of, run_job

pytestmark = pytest.mark.job

CONFIG = {
    "input": {"files": "in.csv", "max_bad_rows": 1, "types": {"x": "float"}},
    "splits": {"ratios": {"train": 3, "eval": 1}},
    "checks": [{"unique": "shop", "action": "warn"}],
    "label_columns": ["y"],
    "keep": ["id"],
}
FEATURES = {
    "lookups": {"shops": {"files": "shops.csv", "on": "shop"}},
    "features": {
        "x": [{"fill": "median"}, "scale_to_z_score"],
        "risk": {"from": "shop", "steps": [{"target_encode": "y"}]},
        "shop": ["compute_and_apply_vocabulary"],
    },
}
MODULE = """
import tensorflow_transform as tft

def preprocessing_fn(inputs):
    z = tft.scale_to_z_score(inputs["x"])
    shop = tft.compute_and_apply_vocabulary(inputs["shop"])
    return {"x": tft.scale_to_0_1(z), "bucket": tft.bucketize(inputs["y"], 2), "shop": shop}
"""
KINDS = {
    "config": ["--config=features.json", "--shuffle=true", "--num_shards=3"],
    "module": ["--config=job.json", "--module_file=m.py"],
    "analyze": ["--config=features.json", "--mode=analyze", "--cache_dir=cache/{run_id}"],
    "transform": ["--config=job.json", "--transform_fn=usual/config", "--output_format=parquet"],
}


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("runners"), np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(500), "x": draw.normal(size=500).round(2), "y": draw.integers(2, size=500)})
    (folder / "in.csv").write_text(rows.assign(shop=draw.choice([*"abcde"], 500)).to_csv(index=False) + "0,bad,1,a\n")
    (folder / "shops.csv").write_text("shop,size\na,1\nb,5\n")
    (folder / "m.py").write_text(MODULE)
    (folder / "job.json").write_text(json.dumps(CONFIG))
    (folder / "features.json").write_text(json.dumps(CONFIG | FEATURES))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for kind, flags in KINDS.items():
            assert run_job(*flags, f"--output=usual/{kind}") == 0
        yield folder


def assert_as_usual(output, kind):
    found, usual = manifest_of(output), manifest_of(f"usual/{kind}")
    assert found["rows"] == usual["rows"] == {"read": 501, "written": 500, "rejected": 1, "filtered": 0}
    assert found["checks"] == usual["checks"] and found["checks"][0]["failing"] == 495
    sides = [tftflow.load(path) for path in (output, f"usual/{kind}")]
    if kind == "analyze":
        frames = [pd.DataFrame(side.transform([{"x": 1, "shop": "b"}])) for side in sides]
    else:
        frames = [pd.concat(map(side.to_pandas, side.splits)).set_index("id").sort_index() for side in sides]
    pd.testing.assert_frame_equal(*frames, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_another_engine_with_bundles_that_fail_after_doing_their_work(kind, monkeypatch):
    chance, commit, failed = random.Random(0), executor._CompletionCallback.handle_result, []

    def commit_or_fail(callback, task, *results):
        label = task._applied_ptransform.full_label
        if task._retry_count < 2 and (label not in failed or chance.random() < 0.3):  # each step at least once
            failed.append(label)
            raise RuntimeError("The worker was lost.")
        return commit(callback, task, *results)

    monkeypatch.setattr(executor._CompletionCallback, "handle_result", commit_or_fail)
    flags = "--runner=BundleBasedDirectRunner", "--direct_num_workers=3"
    assert run_job(*KINDS[kind], f"--output=retried/{kind}", *flags) == 0
    assert any("Summarize" in label or "_Apply" in label for label in failed)
    assert_as_usual(f"retried/{kind}", kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_worker_processes(kind):
    flags = "--direct_running_mode=multi_processing", "--direct_num_workers=2"
    assert run_job(*KINDS[kind], f"--output=processes/{kind}", *flags) == 0
    assert_as_usual(f"processes/{kind}", kind)


def test_another_engine_counts_the_files_that_the_cache_lacked():
    assert run_job(*KINDS["analyze"], "--output=counted", "--runner=BundleBasedDirectRunner") == 0
    assert manifest_of("counted")["cache"] == {"files_reused": 0, "files_read": 1}
