"""A date that is written as digits is the same date whether a file or a caller holds it as text or as a number."""

import pandas as pd
import pyarrow as pa
import pytest

from tftflow.columns.casting import Target, cast, complaint
from tftflow.columns.kinds import Column
from tftflow.columns.read_spec import CellFormat


@pytest.mark.parametrize("date_format", ["%Y%m", "%Y%m%d", "%d%m%Y", "%y%m%d", "%Y%m%d%H", "%Y%m%d%H%M%S"])
def test_a_number_is_the_date_that_its_digits_spell(date_format):
    texts = [pd.Timestamp(time).strftime(date_format) for time in ("2004-02-01 09:30:05", "2024-12-31 23:00:59")]
    expected = [pd.to_datetime(text, format=date_format).timestamp() for text in texts]
    target = Target(Column("timestamp", name="t"), CellFormat(dates=(date_format,)))
    for given in (texts, [int(text) for text in texts], [float(text) for text in texts]):
        assert cast(pa.array([*given, None]), target).values.to_pylist() == [*expected, None]


def test_fourteen_digits_are_not_advised_to_be_milliseconds():
    advice = complaint("20240312093000", Target(Column("int", name="t"), counts_seconds=True))
    assert '["%Y%m%d%H%M%S"]' in advice and "timestamp_ms" not in advice
