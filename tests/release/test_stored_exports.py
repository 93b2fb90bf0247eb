"""An export that a release wrote still scores files, and gives the predictions and the drift that it gave."""

import shutil

import pytest

from jobs import error_of
from release import observing
from release.pinned import EXPORTS, assert_same, name_of, read_json, unpacked

pytestmark = [pytest.mark.job, pytest.mark.usefixtures("own_folder")]


@pytest.fixture(params=EXPORTS, ids=name_of)
def folder(request, tmp_path):
    """The fits are removed, since an export needs nothing from the run that it came from."""
    jobs = unpacked(request.param.parents[1], tmp_path)
    for output in jobs.glob("*/output"):
        shutil.rmtree(output)
    return tmp_path / "exports" / request.param.name


def test_scores_as_it_did(folder, tmp_path):
    scored, pinned = observing.scored(folder, tmp_path / "scores"), read_json(folder / "values.json")
    assert_same(scored["rows"], pinned["rows"])
    assert_same(scored["manifest"], pinned["manifest"], may_grow=True)


def test_drift_still_stops_a_job(folder, capsys):
    drift = read_json(folder / "values.json")["manifest"]["drift"]
    flags = f"--config={folder / 'score.yaml'}", f"--model={folder / 'export'}", "--max_drift=0.01", "--on_drift=fail"
    error = error_of(capsys, *flags)
    assert "drifted" in error
    assert any(f"{name!r} {column['score']:.3f}" in error for name, column in drift.items())
