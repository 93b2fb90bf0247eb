"""--keep_ids_from, and `tftflow diff` on the outputs that it relates."""

import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow_transform as tft
import tf_keras
import yaml

import tftflow
from support import column, manifest_of, read_examples, run_job
from tftflow.cli.main import main

pytestmark = pytest.mark.job

OLD = ["a"] * 4 + ["b c"] * 3 + ["d"] * 2 + ["rare"]
NEW = ["x"] * 6 + ["d"] * 5 + ["y"] * 4 + ["z"] * 3 + ["w"] * 2 + ["a"]
VOCABULARIES = {
    "plain": {"num_oov_buckets": 1},
    "limited": {"top_k": 5, "frequency_threshold": 2, "store_frequency": True, "reserved_tokens": ["<pad>"]},
    "records": {"top_k": 2, "file_format": "tfrecord_gzip"},
}
EXPECTED = {
    "plain": ["a", "b c", "d", "rare", "x", "y", "z", "w"],
    "limited": ["<pad>", "a", "b c", "d", "x", "y"],
    "records": ["a", "b c"],
}
MODULE = f"""
import tensorflow_transform as tft

def preprocessing_fn(inputs):
    token = inputs["token"]
    found = {{
        name: tft.compute_and_apply_vocabulary(token, vocab_filename=name, **given)
        for name, given in {VOCABULARIES}.items()
    }}
    rough = tft.experimental.compute_and_apply_approximate_vocabulary(token, top_k=6, vocab_filename="rough")
    return found | {{"rough": rough}}
"""


def fit(folder, name, tokens, *flags, features=None):
    (folder / "in.csv").write_text("\n".join(["token", *tokens]))
    if features:
        (folder / "job.yaml").write_text(yaml.safe_dump({"features": features}))
        flags += (f"--config={folder / 'job.yaml'}",)
    return run_job(f"--input={folder / 'in.csv'}", f"--output={folder / name}", *flags)


def vocabularies(given=VOCABULARIES):
    return {name: {"from": "token", "steps": [{"compute_and_apply_vocabulary": one}]} for name, one in given.items()}


@pytest.fixture(scope="module", params=["config", "module"])
def fits(request, tmp_path_factory):
    """A first fit, a refit that keeps its ids, and one that does not."""
    folder = tmp_path_factory.mktemp("fits")
    (folder / "m.py").write_text(MODULE)
    code = [f"--module_file={folder / 'm.py'}"] * (request.param == "module")
    keep, features = f"--keep_ids_from={folder}/fits/{{latest}}", None if code else vocabularies()
    for name, tokens, flags in [("fits/1", OLD, [keep]), ("fits/2", NEW, [keep]), ("afresh", NEW, [])]:
        assert fit(folder, name, tokens, *code, *flags, features=features) == 0
    return folder / "fits/1", folder / "fits/2", folder / "afresh"


def ids(output, name, tokens):
    return np.asarray(tftflow.load(output).transform([{"token": token} for token in tokens])[name])


def test_old_tokens_keep_their_ids_and_new_ones_follow(fits):
    first, second, _ = fits
    assert any("start afresh" in warning for warning in manifest_of(first)["warnings"])
    for name, tokens in EXPECTED.items():
        unseen = len(tokens) if name == "plain" else -1
        assert ids(second, name, [*tokens, "never"]).tolist() == [*range(len(tokens)), unseen]
        assert column(read_examples(second), name) == [tokens.index(t) if t in tokens else unseen for t in NEW]
    counted = tft.TFTransformOutput(str(second)).vocabulary_by_name("limited")
    assert counted[1:] == [b"1 a", b"0 b__SPACE__c", b"5 d", b"6 x", b"4 y"]
    assert any(re.search("no room beside its 2 earlier tokens", text) for text in manifest_of(second)["warnings"])
    if "rough" in manifest_of(second)["features"]:
        assert ids(second, "rough", EXPECTED["plain"]).tolist() == [0, 1, 2, 3, 4, 5, -1, -1]


def test_an_embedding_from_before_the_refit_gives_the_same_outputs(fits):
    model = tf_keras.Sequential([tf_keras.layers.Embedding(16, 3), tf_keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.train_on_batch(ids(fits[0], "plain", OLD), np.arange(len(OLD), dtype=np.float32))
    before, kept, lost = (model(ids(output, "plain", OLD)).numpy() for output in fits)
    assert (before == kept).all() and (before != lost).all()


def test_diff_tells_whether_a_model_carries_over(fits, capsys):
    first, second, afresh = map(str, fits)
    assert main(["diff", first, first]) == 0 and "can take" in capsys.readouterr().out
    assert main(["diff", first, second]) == 1
    printed = capsys.readouterr().out
    assert "plain: 4 added: x, y, z, …" in printed and "renumbered" not in printed and "warm start works" in printed

    assert main(["diff", first, afresh]) == 1
    printed = capsys.readouterr().out
    assert "plain: 2 renumbered: a, d" in printed and "plain: 2 gone: b c, rare" in printed
    assert main(["diff", first, str(Path(first).parent)]) == 2


def test_diff_names_changed_features_and_fitted_values(tmp_path, capsys):
    same = {"z": {"from": "token", "steps": ["scale_to_z_score"]}}
    old = same | {"hashed": {"from": "token", "steps": [{"hash_strings": 5}]}, "gone": {"from": "token"}}
    old |= {"hot": {"from": "token", "steps": [{"one_hot": 3}]}}
    new = same | {"hashed": {"from": "token", "steps": [{"hash_strings": 6}]}, "added": {"from": "token"}}
    new |= {"hot": {"from": "token", "steps": [{"one_hot": 4}]}}
    assert fit(tmp_path, "old", ["1", "3"] * 100, features=old) == 0
    assert fit(tmp_path, "new", ["11", "13"] * 100, features=new) == 0
    capsys.readouterr()
    assert main(["diff", str(tmp_path / "old"), str(tmp_path / "new")]) == 1
    printed = capsys.readouterr().out
    expected = ["gone: gone", "added: added", "hot: float32 [3] -> float32 [4]", "hash_buckets 5 -> 6", "mean 2 -> 12"]
    assert [text for text in expected if text not in printed] == [] and re.search(r"token: 0.[789]", printed)


def test_other_reserved_tokens_are_refused(fits, tmp_path, capsys):
    features = vocabularies({"plain": {"reserved_tokens": ["<pad>"]}})
    assert fit(tmp_path, "out", NEW, f"--keep_ids_from={fits[0]}", features=features) == 2
    assert re.search("--keep_ids_from: .*'plain'.*reserved_tokens", capsys.readouterr().err)
