"""What the manifests of earlier releases lack is filled in when they are loaded."""

import pytest

from tftflow.columns.kinds import Column
from tftflow.columns.read_spec import Compatibility, ReadSpec, RunState
from tftflow.output.earlier_releases import columns_hashed_otherwise, filled_manifest, stored_read_spec

COLUMNS = (Column("int", name="id"), Column("float", name="revenue"), Column("string", name="items.sku"))
READING = ReadSpec("jsonl", COLUMNS).to_json()
HASHED_OTHERWISE = READING | {"unhashed": ["items.sku", "unread"], "hashed_whole": ["revenue"]}


def test_a_read_spec_is_stored_flat_and_without_the_state_of_its_run():
    read_spec = ReadSpec("csv", (), compatibility=Compatibility(has_exponents=True), run=RunState(untyped=("a",)))
    stored = read_spec.to_json()
    assert (stored["exact"], stored["has_exponents"], stored["has_raw_avro"]) == (True, True, False)
    assert stored.keys().isdisjoint({"compatibility", "run", "untyped"})
    assert stored_read_spec(stored) == ReadSpec("csv", (), compatibility=read_spec.compatibility)


def test_a_reading_without_its_flags_is_read_as_the_first_releases_did():
    read_spec = stored_read_spec({"format": "parquet", "columns": []})
    assert read_spec.compatibility == Compatibility(exact=False, has_exponents=True)
    assert not read_spec.keeps_gaps


def test_keys_that_are_no_longer_written_change_no_reading():
    assert stored_read_spec(HASHED_OTHERWISE) == stored_read_spec(READING)


@pytest.mark.parametrize(
    "by, columns", [([], ["revenue", "items.sku"]), (["id", "items.sku"], []), (["id", "revenue"], ["revenue"])]
)
def test_the_columns_that_a_fit_hashed_otherwise(by, columns):
    assert columns_hashed_otherwise(HASHED_OTHERWISE, by) == columns
    assert columns_hashed_otherwise(READING, by) == []


def test_a_history_without_order_by_orders_ties_by_value():
    histories = filled_manifest({"history": {"old": {}, "new": {"order_by": [], "copies_windows": False}}})["history"]
    assert histories["old"] == {"copies_windows": True, "orders_ties_by_value": True}
    assert histories["new"] == {"order_by": [], "copies_windows": False, "orders_ties_by_value": False}
