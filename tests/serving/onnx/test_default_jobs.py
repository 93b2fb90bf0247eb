"""A job with no config exports to a file that plain ONNX Runtime loads."""

import json
import math
import warnings
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import taxi_trips
from jobs import finished, job
from onnx_support import answer
from support import penguins_csv
from tftflow.serving.onnx.runtime import needs_extensions

pytestmark = [pytest.mark.job, pytest.mark.usefixtures("own_folder")]

SPACED = ["north", " north", "north\t", "\xa0north\xa0", "\u3000 \tnorth\r\n\u2003", "no rth", "\u200bnorth", " \t"]


def taxi_csv(folder):
    lines = (taxi_trips.generate(folder) / "csv/0.csv").read_text().splitlines(keepends=True)
    (folder / "taxi.csv").write_text("".join(lines[:500]))
    return folder / "taxi.csv"


def exported_plainly(out, export):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        out.export_onnx(export)
    assert not needs_extensions(onnx.load(export / "model.onnx"))  # and so no test's runtime loads them
    return export


@pytest.fixture(scope="module", params=["penguins", "taxi"])
def default_job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    source = penguins_csv() if request.param == "penguins" else taxi_csv(folder)
    out = finished(f"--input={source}", output=folder / "out")
    return source, out, exported_plainly(out, folder / "export")


def test_the_file_gives_the_jobs_rows_without_the_extensions(default_job, runtime):
    source, out, export = default_job
    table = pd.read_csv(source).convert_dtypes()
    texts = pd.read_csv(source, dtype=str, keep_default_na=False)  # in which NA is a token, as it is to the job
    rows = table.assign(**{name: texts[name] for name in table.select_dtypes("string")}).to_dict("records")
    features, written = answer(export, rows, runtime), out.to_pandas()
    assert len(features) == len(written.columns)
    for name, values in features.items():
        np.testing.assert_allclose(values, written[name.removesuffix("_out")], 1e-6, 1e-7, err_msg=name)


@pytest.fixture(scope="module")
def spaced_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spaced")
    rows = [{"shop": shop, "address": address} for shop in SPACED for address in ("a\nb", " a\r\nb\n", "c", "a b")]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        out = finished(job("".join(f"{json.dumps(row)}\n" for row in rows)))
    return rows, out, exported_plainly(out, folder / "export")


def test_text_with_white_space_and_line_breaks_gets_the_jobs_id(spaced_job, runtime):
    rows, out, export = spaced_job
    features, written = answer(export, rows, runtime), out.to_pandas()
    assert features["shop_out"].tolist() == written["shop"].tolist()
    assert features["address_out"].tolist() == written["address"].tolist()
    assert features["shop_out"][:20].tolist() == [0] * 20 and 0 not in features["shop_out"][20:]
    assert sorted(features["address_out"][:4]) == [0, 1, 2, 3]


def test_a_negative_zero_gives_the_angle_minus_pi(runtime):
    config = {"columns": {"angle": "ATAN2(y, x)"}, "features": {"angle": []}, "other_columns": "drop"}
    finished(job("y,x\n0.5,-1.5\n1.5,2.5\n", **config)).export_onnx(Path("export"))
    angles = answer("export", [{"y": -0.0, "x": -1.5}, {"y": 0.0, "x": -1.5}], runtime)["angle"]
    assert angles.tolist() == pytest.approx([-math.pi, math.pi])
