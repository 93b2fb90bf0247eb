"""Made-up requests, on which the ONNX graph must give what TensorFlow's gives before it is written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tftflow.columns.kinds import MISSING_INT
from tftflow.errors import TftflowError
from tftflow.report.statistics.files import ColumnStatistics, by_column, read_statistics
from tftflow.serving.requests import MISSING_FLOAT
from tftflow.serving.transformer import Transformer

Request = dict[str, np.ndarray]

_ROWS = 64
_PLAIN_ROWS = 16  # the first ones, which hold no edge value
_LONGEST = 4  # of a list, unless the fit saw longer ones as a rule
_USUAL = {"f": [1, 0.5, 2.25, 100], "i": [1, 0, 2, 100], "O": [b"1", b"a", b"2.5", b"2024-01-31"]}
_EDGES = {
    "f": [np.nan, 0, -1.5, 1e-7, 1e9, np.inf],
    "i": [MISSING_INT, 0, -1, 2**33 + 1],
    "O": [b"", b"never seen", b" ", "Größe".encode(), "\ta\N{NO-BREAK SPACE}".encode()],
}


def made_up_rows(transformer: Transformer, specs: Mapping[str, tf.TensorSpec]) -> Request:
    """Of values that the fit saw, if it kept statistics.

    A user's code may refuse much, such as a list of two values, and one refused cell loses a whole row. So the first
    rows are as ordinary as can be in every column at once, and the later ones hold more and more edge values.
    """
    statistics, draw = read_statistics(transformer.folder), np.random.default_rng(0)
    seen_by_column, request = by_column(statistics.before.values() if statistics else ()), {}
    for name, spec in specs.items():
        is_history = name in transformer.event_lists
        column = name.partition(".")[2] if is_history else transformer.value_column(name)
        seen = [split for split in seen_by_column.get(column, ()) if split.values]
        length = _LONGEST if is_history else _usual_length(seen)
        shape = [_ROWS, *(size or max(length, _LONGEST) for size in spec.shape[1:])]
        dtype = np.dtype(spec.dtype.as_numpy_dtype)
        cells = _cells(draw, seen, dtype, shape)
        cells[_padding(spec, shape, length)] = _sentinel_of(dtype, transformer, column)
        request[spec.name] = cells
    return request


def _cells(draw: np.random.Generator, seen: Sequence[ColumnStatistics], dtype: np.dtype, shape: list[int]) -> Any:
    usual = np.array([value for split in seen for value in _values(split, dtype)] or _USUAL[dtype.kind], dtype)
    cells = draw.choice(usual, shape)
    for row, value in enumerate(usual[:_LONGEST]):  # without statistics, these rows are alike in all columns
        cells[row] = value
    edge_shares = np.concatenate([np.zeros(_PLAIN_ROWS), np.linspace(0, 0.3, _ROWS - _PLAIN_ROWS)])
    is_edge = draw.random(shape) < _by_row(edge_shares, shape)
    return np.where(is_edge, draw.choice(np.array(_EDGES[dtype.kind], dtype), shape), cells)


def _values(column: ColumnStatistics, dtype: np.dtype) -> list[Any]:
    if column.is_number == (dtype.kind == "O"):
        return []
    if column.is_number:
        return [high for _, high, _ in column.quantiles() if abs(high) < 2**63]
    return [text.encode() for text, _ in column.top_values(100)]


def _usual_length(seen: Sequence[ColumnStatistics]) -> int:
    rows = sum(split.present for split in seen)
    return max(round(sum(split.values + split.not_finite for split in seen) / rows), 1) if rows else 1


def _padding(spec: tf.TensorSpec, shape: list[int], usual_length: int) -> np.ndarray:
    """Where lists have ended. Half of the rows have the usual length, and the rest one length in all columns."""
    rows = np.arange(_ROWS)
    lengths = np.where(rows // _LONGEST % 2 == 0, usual_length, rows % _LONGEST + 1)
    is_padding = np.zeros(shape, bool)
    for axis, places in enumerate(np.indices(shape, sparse=True)):
        if axis > 0 and spec.shape[axis] is None:
            is_padding |= places >= _by_row(lengths, shape)
    return is_padding


def _by_row(numbers: np.ndarray, shape: list[int]) -> np.ndarray:
    return numbers.reshape(-1, *[1] * (len(shape) - 1))


def _sentinel_of(dtype: np.dtype, transformer: Transformer, column: str) -> Any:
    if dtype.kind == "f":
        return MISSING_FLOAT if column in transformer.read_spec.sampled_nan else np.nan
    return b"" if dtype.kind == "O" else MISSING_INT


def answered(function: Any, request: Request) -> Iterator[tuple[Request, dict[str, np.ndarray]]]:
    """TensorFlow's answers to the largest parts of a request that it takes, and to one row alone."""
    pending, is_alone = [request], False
    while pending:
        part = pending.pop()
        rows = len(next(iter(part.values())))
        try:
            yield part, {name: one.numpy() for name, one in function(*map(tf.constant, part.values())).items()}
            cuts, is_alone = [] if is_alone else [slice(1)], True
        except tf.errors.OpError:
            cuts = [slice(rows // 2, None), slice(rows // 2)] * (rows > 1)
        pending += [{name: one[cut] for name, one in part.items()} for cut in cuts]


def check_agreement(
    run: Callable[[Request], Sequence[np.ndarray]], request: Request, expected: Request, tolerance: float = 1e-5
) -> None:
    try:
        found = run(request)
    except Exception as error:  # ONNX Runtime's have no base class of their own
        raise _differing(f"ONNX Runtime fails on rows that TensorFlow takes: {error}") from None
    for ours, (name, theirs) in zip(found, expected.items(), strict=True):
        if ours.shape != theirs.shape:
            raise _differing(f"{name!r} has the shape {ours.shape} in ONNX, and {theirs.shape} in TensorFlow")
        is_same = ours == theirs
        if ours.dtype.kind == "f":
            is_same = np.isclose(ours, theirs, rtol=tolerance, atol=tolerance / 10, equal_nan=True)
        for row, *_ in np.argwhere(~is_same)[:1]:
            given = {key: one[row : row + 1].tolist()[0] for key, one in request.items()}
            raise _differing(f"{name!r} is {ours[row]} in ONNX, and {theirs[row]} in TensorFlow, for {given!s:.600}")


def _differing(how: str) -> TftflowError:
    return TftflowError(f"{how}. So nothing was written. Change that feature, or export a SavedModel.")
