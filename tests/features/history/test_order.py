"""A window's result never depends on the order in which the events are given. Where it would, it is refused."""

import functools
import itertools
import math
import random
import statistics
from fractions import Fraction

import pyarrow as pa
import pytest
import tensorflow as tf

from features.history.by_loop import START, by_loop
from tftflow.columns.epoch import MICROS
from tftflow.columns.kinds import MISSING_INT, Column
from tftflow.columns.read_spec import ReadSpec
from tftflow.features.history.definition import EVENT_GROUPS, ROW_GROUPS, ROW_TIMES, History, View
from tftflow.features.history.windows import traced_windows
from tftflow.features.recipe.derived import derived_for
from tftflow.features.steps.tables import Tables
from tftflow.features.steps.window import Window
from tftflow.graph.tensors import array_from_sentinels, sentinel_tensor
from tftflow.user_code.op_errors import op_error_text

COLUMNS = (
    Column("timestamp", name="at", exact=True),
    Column("timestamp", name="known", exact=True),
    Column("float", name="amount", is_float64=True, exact=True),
    Column("int", name="line"),
)


@functools.cache
def window_function(window, known_at=None, order_by=()):
    """From the events of one key and the times of its rows, to each row's result. None is missing."""
    column, within, last, statistic = window
    spec, view = ReadSpec("csv", COLUMNS), View(column, Window(within=within, last=last, statistic=statistic))
    history = History(
        name="h",
        by={},
        row_time="at",
        time="at",
        known_at=known_at,
        includes_ties=False,
        is_own=False,
        read_spec=spec,
        derived=derived_for([], {}, {}, spec),
        views=(view,),
        order_by=order_by,
    )
    function = traced_windows(history, Tables())

    def without_sentinels(cell):
        if isinstance(cell, list):
            return [without_sentinels(value) for value in cell]
        return None if cell == MISSING_INT or math.isnan(cell) else cell

    def results(events, times):
        events = sorted(events, key=lambda event: event["at"])
        inputs = {
            own.name: sentinel_tensor(pa.array([event[own.name] for event in events], own.arrow_type))
            for own in COLUMNS
            if own.name in history.columns
        }
        inputs[EVENT_GROUPS], inputs[ROW_GROUPS] = tf.ones(len(events), tf.int64), tf.ones(len(times), tf.int64)
        [result] = function(inputs | {ROW_TIMES: tf.constant([time * MICROS for time in times], tf.int64)}).values()
        return without_sentinels(array_from_sentinels(result).to_pylist())

    return results


def events_of(amounts, **others):
    return [
        {"card": "a", "at": START, "known": START, "amount": amount} | {name: own[n] for name, own in others.items()}
        for n, amount in enumerate(amounts)
    ]


LAST = ("amount", None, 1, "last")


def test_the_last_of_simultaneous_events_is_not_the_largest():
    events = events_of([900, 400, 100], line=[1, 2, 3])
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"history\.h\.order_by.*{START + 9}"):
        window_function(LAST)(events, [START, START + 9])
    assert window_function(LAST)(events, [START]) == [None]
    for given in itertools.permutations(events):
        assert window_function(LAST, order_by=("line",))(given, [START + 9]) == [100]


def test_a_corrected_value_is_the_one_that_became_known_last():
    for given in itertools.permutations(events_of([50, 70, 20], known=[START, START + 20, START + 40])):
        assert window_function(LAST, "known")(given, [START + 10, START + 30, START + 50]) == [50, 70, 20]


@pytest.mark.parametrize(
    ("window", "known_at"),
    [
        (LAST, None),
        (("amount", None, 3, "last"), "known"),
        (("amount", "30s", None, "last"), None),
        (("amount", None, 2, "sum"), "known"),
        (("amount", None, 2, "count"), None),
        (("amount", "30s", 3, None), "known"),
    ],
)
def test_a_window_is_refused_exactly_where_a_tie_decides_it(window, known_at):
    draw, row, refused = random.Random(0), {"card": "a", "at": START + 35}, 0
    for _ in range(100):
        amounts = draw.choices([None, 1.0, 2.5], k=draw.randrange(6))
        times = [START + draw.choice([0, 10, 20, 20, 20, 40]) for _ in amounts]
        events = events_of(amounts, at=times, known=[time + draw.choice([0, 0, 0, 0, 5, 99]) for time in times])
        possible = {
            repr(by_loop(row, [event | {"line": n} for n, event in enumerate(order)], window, bool(known_at)))
            for order in itertools.permutations(events)
        }
        if len(possible) == 1:
            assert {repr(window_function(window, known_at)(events, [row["at"]])[0])} == possible, events
        else:
            refused += 1
            with pytest.raises(tf.errors.InvalidArgumentError, match="order_by"):
                window_function(window, known_at)(events, [row["at"]])
    assert 2 < refused < 50


AMOUNTS = [
    [0.1, 0.2, 0.7],
    [1e17, 19.99, -1e17, 0.01],
    [1e140, 1e-140, -1e140, 3e-140],
    [1_700_000_000.25, 1_700_000_000.5, 1_700_000_001.0],
    [19.99] * 4,
]


@pytest.mark.parametrize("known_at", [None, "known"])
def test_sums_are_exact_in_any_order_and_beside_any_other_events(known_at):
    strangers = events_of([1e300, math.pi], at=[START - 99, START + 99], known=[START + 50, START + 99])
    total, deviation = (window_function(("amount", "30s", None, name), known_at) for name in ("sum", "std"))
    for amounts in AMOUNTS:
        requests = [
            events_of(order) + others for order in itertools.permutations(amounts) for others in ([], strangers)
        ]
        assert {total(events, [START + 1])[0] for events in requests} == {float(sum(map(Fraction, amounts)))}
        [spread] = {deviation(events, [START + 1])[0] for events in requests}
        assert spread == pytest.approx(statistics.stdev(amounts), rel=1e-11, abs=0)


def test_the_refusal_reads_as_a_sentence():
    with pytest.raises(tf.errors.InvalidArgumentError) as refusal:
        window_function(LAST)(events_of([1, 2]), [START + 9])
    message = op_error_text(refusal.value.message)
    assert message.startswith("Events of the history 'h' have") and message.endswith(f"epoch second {START + 9}")
