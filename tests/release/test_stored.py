"""What a release wrote still opens, shows, applies, serves and is overwritten, and its jobs still fit the same."""

import copy
import functools
import gzip
import json
import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

import tftflow
from release import observing
from release.pinned import EXPORTS, JOBS, RELEASES, assert_same, name_of, read_json, unpacked
from release.surface import printed
from release.upgrading import fill_gaps_with_zero, with_settings
from speeds import slow_except
from support import manifest_of, run_job

# These are the latest release's small jobs, and one of the first release's.
QUICKER_JOBS = [RELEASES[0] / "jobs/plain", *(RELEASES[-1] / "jobs" / name for name in ("module", "payments"))]
# The rest of a manifest is about one run, or is wording.
REPEATABLE = (
    *("mode", "rows", "analyzed_splits", "output_format", "compression"),
    *("config", "input_names", "features", "fitted", "drift"),
)
# What a refit gives otherwise, since the release rounded, misread or left it out. No row changes its split.
CORRECTED = {
    **dict.fromkeys(("v0_1_0-plain", "v0_2_0-plain", "v0_3_0-plain"), ("watered",)),
    "v0_3_0-steps": ("recent",),
    "v0_1_0-steps": ("z_key", "z_key_each", "z_key_file"),
    "v0_2_0-steps": ("unseen", "z_key", "z_key_each", "z_key_file", "z_global"),
    "v0_2_0-sql": ("paid", "later", "wait", "after", "sent", "minute", "revenue", "lookup places"),
    "v0_2_0-events": ("balance", "stars", "items.sku", "items.qty"),
}
# Where the release wrote a gap as 0, a refit writes the scaled centre.
CENTRED = (
    *("unit", "unit_each", "unit_key_each", "unit_key_file", "unit_key_global", "max_abs", "max_abs_each"),
    *("range", "range_each", "range_key_each", "range_key_file", "range_key_missing", "interpolated"),
)
# A feature, and another window's column by which the release ordered its simultaneous events.
NO_LONGER_READ = {"v0_3_0-payments": [("idle", "past.amount")]}
# The upgrade steps that keep each row in its split, where a list of records or a large float is now hashed otherwise.
TO_KEEP_SPLITS = {
    "v0_2_0-events": {"splits": {"by": ["id", "at", "count", "user.age", "user.score", "stars", "tags", "balance"]}},
    "v0_2_0-sql": {"input": {"types": {"revenue": "timestamp"}}},
}


@dataclass
class Stored:
    name: str
    job: Path
    output: Path
    out: object
    manifest: dict
    values: dict


@pytest.fixture(scope="module", params=slow_except(JOBS, QUICKER_JOBS), ids=name_of)
def stored(request, tmp_path_factory):
    job = unpacked(request.param.parents[1], tmp_path_factory.mktemp("release")) / request.param.name
    output = job / "output"
    name = name_of(request.param)
    return Stored(name, job, output, tftflow.load(output), manifest_of(output), read_json(job / "values.json"))


def attributes(found, pinned):
    """An object as JSON, as far as ``pinned`` names its attributes."""
    if isinstance(pinned, list) and len(found) == len(pinned):
        return list(map(attributes, found, pinned))
    if not isinstance(pinned, dict) or found is None:
        return found
    if isinstance(found, dict):
        return {key: attributes(item, pinned.get(key)) for key, item in found.items()}
    return {key: attributes(getattr(found, key), item) for key, item in pinned.items()}


def sort_by_key(manifest):
    """Per-key statistics are parallel lists. Each key keeps its values, but the keys may come in any order."""
    for fit in (fit for fits in manifest["fitted"].values() for fit in fits if "keys" in fit):
        order = sorted(range(len(fit["keys"])), key=fit["keys"].__getitem__)
        fit |= {name: [it[i] for i in order] for name, it in fit.items() if isinstance(it, list)}


def without_new_defaults(manifest, pinned):
    """The default steps have come to begin with `strip` for text, and with `fill` for a bool that has gaps."""
    for name, feature in pinned["features"].items():
        steps = manifest["features"][name]["steps"]
        if len(steps) == len(feature["steps"]) + 1:
            expected = "strip" if feature["steps"] else "fill"
            assert steps.pop(0)["step"] == manifest["fitted"][name].pop(0)["step"] == expected


def without_new_fills(manifest, pinned, filled):
    """Takes the upgrade step out again."""
    for name in filled:
        assert manifest["features"][name]["steps"].pop()["step"] == manifest["fitted"][name].pop()["step"]
        manifest["config"]["features"][name] = pinned["config"]["features"][name]


def test_opens(stored):
    assert_same(observing.described(stored.out), stored.values["described"])
    assert_same(observing.datasets(stored.out), stored.values["datasets"])
    manifest = {key: value for key, value in stored.manifest.items() if key != "ended_runs"}
    assert_same(attributes(stored.out.manifest, manifest), manifest, may_grow=True)


def test_shows(stored, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    text = printed("show", stored.output)
    assert stored.manifest["run_id"] in text
    for name, split in stored.manifest["splits"].items():
        assert re.search(rf"\b{name}\W+{split['rows']}\b", text)
    assert [name for name in list(stored.manifest["features"])[:10] if name not in text] == []


def test_transforms_and_inverts(stored):
    found = observing.transformed(stored.job, stored.out)
    assert_same(found["transform"], stored.values["transform"])
    assert_same(found["inverse"], stored.values["inverse"], may_grow=True)


@pytest.mark.slow
def test_serves(stored, tmp_path):
    assert_same(observing.served(stored.job, stored.out, tmp_path / "export"), stored.values["served"])


@pytest.mark.job
def test_applies(stored, tmp_path):
    found, pinned = observing.applied(stored.job, stored.output, tmp_path / "applied"), stored.values["applied"]
    assert_same(found["rows"], pinned["rows"])
    assert_same(found["manifest"], pinned["manifest"], may_grow=True)


def test_is_kept_unless_overwritten(stored):
    flags = [f"--config={stored.job / 'job.yaml'}", f"--output={stored.output}"]
    assert (run_job(*flags), run_job(*flags, "--overwrite=skip")) == (2, 0)
    assert manifest_of(stored.output) == stored.manifest


@pytest.mark.job
def test_is_overwritten_by_a_refit_with_the_same_values(stored, tmp_path):
    job = shutil.copytree(stored.job.parent, tmp_path / "jobs") / stored.job.name
    output, values = job / "output", stored.values
    added_settings = TO_KEEP_SPLITS.get(stored.name, {})
    if added_settings:
        with_settings(job / "job.yaml", added_settings)
    filled = fill_gaps_with_zero(job / "job.yaml")
    assert run_job(f"--config={job / 'job.yaml'}", f"--output={output}", "--overwrite=true") == 0

    manifest = manifest_of(output)
    assert manifest["run_id"] != stored.manifest["run_id"]
    assert stored.manifest.keys() <= manifest.keys()
    made_in = str(Path(stored.manifest["config"]["output"]["path"]).parents[1])
    pinned = json.loads(json.dumps(stored.manifest).replace(made_in, str(job.parent)))
    pinned["config"]["output"]["overwrite"] = "true"
    for section, added in added_settings.items():
        pinned["config"][section] |= added
    sort_by_key(manifest)
    sort_by_key(pinned)
    without_new_fills(manifest, pinned, filled)
    without_new_defaults(manifest, pinned)
    described = copy.deepcopy(values["described"])
    for feature, source in NO_LONGER_READ.get(stored.name, ()):
        pinned["features"][feature]["sources"].remove(source)
        described["features"][feature]["sources"].remove(source)
    corrected = CORRECTED.get(stored.name, ())
    same = functools.partial(assert_same, apart_from=corrected, apart_from_zeros=CENTRED)
    same(manifest, {key: pinned[key] for key in REPEATABLE}, may_grow=True)
    bad_rows = [{key: row[key] for key in ("file", "line", "column", "raw")} for row in pinned["rejected_sample"]]
    assert_same(manifest["rejected_sample"], bad_rows, may_grow=True)
    assert set(observing.layout(stored.output)) <= set(observing.layout(output))

    out = tftflow.load(output)
    same(observing.written(output), values["written"])
    same(observing.described(out), described)
    same(observing.datasets(out), values["datasets"])
    doubles = [column["name"] for column in manifest["reading"]["columns"] if column["wide"] and column["exact"]]
    stock = observing.by_stock_tft(output)
    assert_same(stock.pop("raw"), values["stock"]["raw"], apart_from=[*doubles, *corrected])
    same(stock, {key: value for key, value in values["stock"].items() if key != "raw"})
    found = observing.transformed(job, out)
    same(found["transform"], values["transform"])
    same(found["inverse"], values["inverse"], may_grow=True, apart_from=[*corrected, *CENTRED])
    if manifest["output_format"] == "tfds":
        builders = [tfds.builder_from_directory(folder).info for folder in (output, stored.output)]
        assert repr(builders[0].features) == repr(builders[1].features)
        assert {name: it.num_examples for name, it in builders[0].splits.items()} == values["described"]["splits"]


@pytest.mark.job
@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_an_overwrite_by_another_job_leaves_nothing_of_the_old(release, tmp_path):
    output = unpacked(release, tmp_path) / "plain/output"
    (tmp_path / "in.csv").write_text("x\n1\n3\n")
    assert run_job(f"--input={tmp_path / 'in.csv'}", f"--output={output}", "--overwrite=true") == 0
    assert observing.written(output) == {"Split-train": {"x": [[-1], [1]]}}
    assert [name for name in observing.layout(output) if re.search("rejected|soil|Split-eval|parquet", name)] == []


@pytest.mark.parametrize("folder", [*JOBS, *EXPORTS], ids=name_of)
def test_names_no_folder_of_the_machine_that_pinned_it(folder):
    [zipped] = folder.glob("*.zip")
    with zipfile.ZipFile(zipped) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files |= {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path != zipped}
    for name, content in files.items():
        text = gzip.decompress(content) if name.endswith(".gz") else content
        assert not re.search(rb"/(tmp|home|root|work|Users|var|opt|usr)/|site-packages", text), name
