"""The calendar and time zones of the graph, against NumPy and zoneinfo."""

import datetime
import zoneinfo

import numpy as np
import pytest
import tensorflow as tf

from tftflow.columns import epoch
from tftflow.graph import calendar

DRAW = np.random.default_rng(0)
DAYS = np.append(DRAW.integers(-719_162, 2_932_896, 2000), [-1, 0, 11_016, 146_096, 146_097])


def utc_seconds(*fields):
    return int(datetime.datetime(*fields, tzinfo=datetime.UTC).timestamp())


def test_months_and_weekdays():
    months = DAYS.astype("datetime64[D]").astype("datetime64[M]")
    assert calendar.months(tf.constant(DAYS)).numpy().tolist() == months.astype(int).tolist()
    first_days = calendar.first_day(tf.constant(months.astype(np.int64)))
    assert first_days.numpy().tolist() == months.astype("datetime64[D]").astype(int).tolist()
    weekdays = [day.weekday() for day in DAYS.astype("datetime64[D]").tolist()]
    assert calendar.weekday(tf.constant(DAYS)).numpy().tolist() == weekdays


@pytest.mark.parametrize("zone", ["Europe/Paris", "Australia/Lord_Howe"])
def test_local_times(zone):
    around_changes = [utc_seconds(2024, 3, 31, 1) + step for step in (-1, 0, 1)]
    seconds = [*DRAW.integers(utc_seconds(1800, 1, 1), utc_seconds(9000, 1, 1), 1000).tolist(), *around_changes]
    offsets = [datetime.datetime.fromtimestamp(second, zoneinfo.ZoneInfo(zone)).utcoffset() for second in seconds]
    local = calendar.to_local(tf.constant(seconds, tf.int64), zone).numpy()
    assert (local - seconds).tolist() == [offset.total_seconds() for offset in offsets]


@pytest.mark.parametrize("fields", [(2024, 3, 31, 2, 30), (2024, 10, 27, 2, 30), (2024, 10, 27, 3), (2700, 7, 1)])
def test_a_skipped_or_repeated_time_has_the_offset_before_the_change(fields):
    expected = datetime.datetime(*fields, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")).timestamp()
    assert calendar.to_utc(tf.constant([utc_seconds(*fields)], tf.int64), "Europe/Paris").numpy() == [expected]


@pytest.mark.parametrize("zone, offset", [("+05:30", 19_800), ("-8", -28_800), ("UTC+3", 10_800), ("-0330", -12_600)])
def test_fixed_offsets(zone, offset):
    assert calendar.zone_problem(zone) is None
    assert calendar.to_local(tf.constant([0], tf.int64), zone).numpy() == [offset]


@pytest.mark.parametrize("zone", ["+15", "+01:60", "Europe/Pariss"])
def test_unknown_zones(zone):
    assert f"does not know the time zone {zone!r}" in calendar.zone_problem(zone)


def test_an_optimized_graph_counts_seconds_as_the_reader_does():
    near = np.append(DRAW.integers(-(2**33) * 10**6, 2**33 * 10**6, 5000), np.arange(-2000, 2000) * 499)
    whole = DRAW.integers(-62_135_596_800, epoch.LAST_SECOND, 5000) * 10**6
    micros = np.concatenate([near, whole + DRAW.integers(0, 10**6, 5000), whole + 999_999])
    seconds = epoch.seconds_of(micros)
    forth = tf.function(calendar.seconds_of, input_signature=[tf.TensorSpec([None], tf.int64)])
    back = tf.function(calendar.micros_of, input_signature=[tf.TensorSpec([None], tf.float64)])
    assert forth(micros).numpy().tolist() == seconds.tolist()
    assert back(seconds).numpy().tolist() == epoch.micros_of(seconds).tolist()
