"""Fitted rows are noticed in any form, and no ordinary later day is taken for them."""

import functools

import numpy as np
import pyarrow as pa
import pytest

from tftflow.input.fitted_sample import RepeatFinder, RowHasher, RowSample

LABELLED, UNLABELLED = RowHasher(("token",), ("y",), ()), RowHasher(("token",), (), ())


def day(seed, rows, tokens, skew=1, rate=0.5):
    random = np.random.default_rng(seed)
    drawn = (random.random(rows) ** skew * tokens).astype(np.int64)
    return pa.record_batch({"token": drawn, "y": (random.random(rows) < rate).astype(np.int64)})


def sample_of(days):
    return functools.reduce(RowSample.merge, (RowSample.of_batch(LABELLED, batch) for batch in days))


def is_refused(fitted, batch, hasher=LABELLED):
    sample = RowSample.from_bytes(sample_of(fitted).to_bytes())
    finder = RepeatFinder(hasher, sample if hasher.labels else sample.without_labels(), frozenset())
    return bool(finder.repeating_files(finder.matches(batch, [("day", np.arange(len(batch)))])))


@pytest.mark.parametrize("rows", [15, 300, 5000])
@pytest.mark.parametrize("tokens", [3, 100, 3000, 10**5, 10**12])
def test_no_later_day_is_refused(rows, tokens):
    for seed, (days, skew, rate) in enumerate([(1, 1, 0.5), (7, 1, 0.01), (1, 4, 0.01), (7, 4, 0.5)]):
        *fitted, later = (day([seed, number], rows, tokens, skew, rate) for number in range(days + 1))
        assert not is_refused(fitted, later) and not is_refused(fitted, later, UNLABELLED)


def test_the_same_customers_with_new_labels_are_not_refused():
    fitted, later = (day(seed, 1000, 1).set_column(0, "token", pa.array(range(1000))) for seed in (1, 2))
    assert not is_refused([fitted], later) and is_refused([fitted], fitted)


@pytest.mark.parametrize("rows, tokens", [(300, 3000), (20_000, 10**6), (50, 10**12)])
def test_a_fitted_day_is_refused_in_any_order(rows, tokens):
    fitted = [day(seed, rows, tokens) for seed in range(7)]
    shuffled = fitted[3].take(np.random.default_rng(0).permutation(rows))
    assert is_refused(fitted, shuffled) and is_refused(fitted, shuffled, UNLABELLED)


def test_the_sample_is_bounded_and_does_not_depend_on_the_batches():
    rows = day(0, 30_000, 20_000)
    whole, merged = sample_of([rows]), sample_of([rows[20_000:], rows[:100], rows[100:20_000]])
    assert whole.to_bytes() == merged.to_bytes() and 2000 < len(whole.counts) <= 2048
    values = LABELLED.hashes(rows)[0]
    assert whole.counts.sum() == np.count_nonzero(values < whole.limit)
