"""A table of events whose keys look like numbers."""

import pandas as pd
import pytest

from jobs import finished, job
from tftflow import TftflowError


@pytest.mark.job
def test_keys_that_pandas_made_floats_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spent = {"from": "h.x", "steps": [{"window": {"within": "1d", "statistic": "sum"}}]}
    config = {"history": {"h": {"by": "k", "time": "t"}}, "features": {"spent": spent}, "other_columns": "drop"}
    out = finished(job("k,t,x\n1001.1,2024-03-01 09:00,1\n1001.10,2024-03-01 09:10,105\n", **config))
    rows = [{"k": key, "t": "2024-03-01 10:00"} for key in ("1001.1", "1001.10")]

    assert out.transform(rows, history={"h": pd.read_csv("in", dtype=str)})["spent"].tolist() == [1, 105]
    with pytest.raises(TftflowError, match="lost the spelling of this key"):
        out.transform(rows, history={"h": pd.read_csv("in")})
    with pytest.raises(TftflowError, match="lost the spelling of this key"):
        out.transform([rows[0] | {"k": 1001.1}], history={"h": pd.read_csv("in", dtype=str)})
