"""`matrix`, and `transform` for some features."""

import numpy as np
import pandas as pd
import pytest

from jobs import finished, job
from tftflow.errors import TftflowError

pytestmark = [pytest.mark.job, pytest.mark.usefixtures("own_folder")]

ROWS = "id,x,shop,y,w\n1,0.5,a,no,2\n2,,b,yes,1\n3,16777217,a,no,0.25\n"
FEATURES = {
    "x": ["keep_missing"],
    "shop": ["compute_and_apply_vocabulary", "one_hot"],
    "id2": {"from": "id", "steps": []},
}
X = pd.DataFrame(
    {
        "x": np.float32([0.5, np.nan, 16777217]),
        "shop_0": np.float32([1, 0, 1]),
        "shop_1": np.float32([0, 1, 0]),
        "id2": [1, 2, 3],
    }
)


@pytest.mark.parametrize("output_format", ["tfrecord", "parquet", "csv"])
def test_a_split_and_raw_rows_give_one_flat_frame(output_format):
    config = {"features": FEATURES, "label_columns": ["y"], "keep": ["id"], "weight": "w", "other_columns": "drop"}
    out = finished(job(ROWS, **config), f"--output_format={output_format}")
    stored, raw = out.matrix("train"), out.matrix(pd.read_csv("in"))
    for found in (stored, raw, out.matrix(pd.read_csv("in").drop(columns="y"))):
        pd.testing.assert_frame_equal(found.X, X)
    assert stored.y.tolist() == raw.y.tolist() == [0, 1, 0] and found.y is None
    assert stored.weights.tolist() == [2, 1, 0.25] and raw.weights is None
    one = out.matrix([{"x": 1, "shop": "new", "id": 7, "y": "yes"}])
    assert one.X.values.tolist() == [[1, 0, 0, 7]] and one.y.tolist() == [1]

    for rows in ("train", pd.read_csv("in").drop(columns="x")):
        some = out.matrix(rows, features=["id2", "shop"])
        pd.testing.assert_frame_equal(some.X, X[["id2", "shop_0", "shop_1"]])
        assert some.y.tolist() == [0, 1, 0]
    for names, message in [(["y"], "whose role is label"), (["shops"], "'shop'"), ([], "empty"), (["x", "x"], "twice")]:
        with pytest.raises(TftflowError, match=message):
            out.matrix(features=names)

    assert out.transform([{"shop": "b"}], features=["shop"]).keys() == {"shop"}
    assert out.transform([{"shop": "b"}], features="shop")["shop"].tolist() == [[0, 1]]
    with pytest.raises(TftflowError, match=r"no feature 'shops'.*'shop'"):
        out.transform([{"shop": "b"}], features=["shops"])
    with pytest.raises(TftflowError, match="value for the label 'y'"):
        out.transform([{"y": None}], features=["y"])


def test_tfidf_has_a_column_for_each_term():
    features = {"note": ["split", "compute_and_apply_vocabulary", "tfidf"]}
    out = finished(job("id,note\n1,a a b\n2,\n3,a c a a\n", features=features, keep=["id"]))
    counts = np.array([[2, 0, 1], [0, 0, 0], [3, 1, 0]])  # of a, c and b
    idf = np.log(4 / (1 + (counts > 0).sum(0))) + 1
    for found in (out.matrix(), out.matrix(pd.read_csv("in"), features=["note"])):
        assert list(found.X) == ["note_0", "note_1", "note_2"]
        np.testing.assert_allclose(found.X, counts / [[3], [1], [4]] * idf, 1e-6)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"shop": ["split", "compute_and_apply_vocabulary"]}, "'shop', whose lists vary in length.*`pad`"),
        ({"shop": ["lower"]}, "'shop' is text"),
        ({"shop": FEATURES["shop"], "shop_1": {"from": "id", "steps": []}}, "would be called 'shop_1'"),
    ],
)
def test_what_has_no_place_in_a_matrix_is_refused(features, message):
    with pytest.raises(TftflowError, match=message):
        finished(job(ROWS, features=features, other_columns="drop")).matrix()
