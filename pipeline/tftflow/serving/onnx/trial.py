"""Makes up requests, on which the ONNX graph must give what TensorFlow's gives before it is written."""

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
_ORDINARY_ROWS = 16  # The first rows hold no edge value.
_LIST_LENGTH = 4  # No list is longer, unless the fit saw longer ones as a rule.

# These are by NumPy's kind of dtype. The usual values serve for a column without statistics.
_USUAL_VALUES = {"f": [1, 0.5, 2.25, 100], "i": [1, 0, 2, 100], "O": [b"1", b"a", b"2.5", b"2024-01-31"]}
_EDGE_VALUES = {
    "f": [np.nan, 0, -1.5, 1e-7, 1e9, np.inf],
    "i": [MISSING_INT, 0, -1, 2**33 + 1],
    "O": [b"", b"never seen", b" ", "Größe".encode(), "\ta\N{NO-BREAK SPACE}".encode()],
}


def made_up_rows(transformer: Transformer, specs: Mapping[str, tf.TensorSpec]) -> Request:
    """Returns a request made of edge values and of values that the fit saw, if it kept statistics.

    A user's code may refuse much, such as a list of two values, and one refused cell loses a whole row. So the first
    rows are as ordinary as can be in every column at once, and the later ones hold more and more edge values.
    """
    statistics = read_statistics(transformer.folder)
    statistics_by_column = by_column(statistics.before.values() if statistics else ())
    random = np.random.default_rng(0)
    request = {}
    for name, spec in specs.items():
        is_history = name in transformer.event_lists
        column = name.partition(".")[2] if is_history else transformer.value_column(name)
        splits = [split for split in statistics_by_column.get(column, ()) if split.values]
        length = _LIST_LENGTH if is_history else _usual_length(splits)
        shape = [_ROWS, *(size or max(length, _LIST_LENGTH) for size in spec.shape[1:])]
        dtype = np.dtype(spec.dtype.as_numpy_dtype)
        cells = _cells(random, splits, dtype, shape)
        cells[_padding(spec, shape, length)] = _sentinel_of(dtype, transformer, column)
        request[spec.name] = cells
    return request


def _cells(random: np.random.Generator, splits: Sequence[ColumnStatistics], dtype: np.dtype, shape: list[int]) -> Any:
    """Draws a column's cells from its usual values, with a share of edge values that grows from row to row."""
    usual = np.array(
        [value for split in splits for value in _seen_values(split, dtype)] or _USUAL_VALUES[dtype.kind], dtype
    )
    cells = random.choice(usual, shape)
    for row, value in enumerate(usual[:_LIST_LENGTH]):  # Without statistics, these rows are alike in all columns.
        cells[row] = value
    edge_shares = np.concatenate([np.zeros(_ORDINARY_ROWS), np.linspace(0, 0.3, _ROWS - _ORDINARY_ROWS)])
    is_edge = random.random(shape) < _by_row(edge_shares, shape)
    return np.where(is_edge, random.choice(np.array(_EDGE_VALUES[dtype.kind], dtype), shape), cells)


def _seen_values(column: ColumnStatistics, dtype: np.dtype) -> list[Any]:
    """Returns a column's quantiles or its most frequent texts, or none if the request takes it as the other type."""
    takes_text = dtype.kind == "O"
    if column.is_number and not takes_text:
        return [high for _, high, _ in column.quantiles() if abs(high) < 2**63]
    if takes_text and not column.is_number:
        return [text.encode() for text, _ in column.top_values(100)]
    return []


def _usual_length(splits: Sequence[ColumnStatistics]) -> int:
    """Returns the mean number of values in a row that has any, and at least 1."""
    rows = sum(split.present for split in splits)
    return max(round(sum(split.values + split.not_finite for split in splits) / rows), 1) if rows else 1


def _padding(spec: tf.TensorSpec, shape: list[int], usual_length: int) -> np.ndarray:
    """Returns where lists have ended. Half of the rows have the usual length, and the others vary by row."""
    rows = np.arange(_ROWS)
    lengths = np.where(rows // _LIST_LENGTH % 2 == 0, usual_length, rows % _LIST_LENGTH + 1)
    is_padding = np.zeros(shape, bool)
    for axis, indices in enumerate(np.indices(shape, sparse=True)):
        if axis > 0 and spec.shape[axis] is None:
            is_padding |= indices >= _by_row(lengths, shape)
    return is_padding


def _by_row(numbers: np.ndarray, shape: list[int]) -> np.ndarray:
    """Reshapes a number for each row so that it broadcasts against the shape."""
    return numbers.reshape(-1, *[1] * (len(shape) - 1))


def _sentinel_of(dtype: np.dtype, transformer: Transformer, column: str) -> Any:
    """Returns the value that stands for a missing one of this column in a request."""
    if dtype.kind == "f":
        return MISSING_FLOAT if column in transformer.read_spec.sampled_nan else np.nan
    return b"" if dtype.kind == "O" else MISSING_INT


def answered_parts(function: Any, request: Request) -> Iterator[tuple[Request, dict[str, np.ndarray]]]:
    """Yields the largest parts of a request that TensorFlow takes, and one row alone, each with TensorFlow's answer.

    A part that fails is cut in half, until the rows that fail stand alone and are dropped.
    """
    pending = [request]
    has_queued_single_row = False
    while pending:
        part = pending.pop()
        try:
            outputs = function(*map(tf.constant, part.values()))
            answer = {name: tensor.numpy() for name, tensor in outputs.items()}
        except tf.errors.OpError:
            row_count = len(next(iter(part.values())))
            if row_count > 1:
                middle = row_count // 2
                pending += [_rows_of(part, slice(middle, None)), _rows_of(part, slice(middle))]
            continue
        yield part, answer
        if not has_queued_single_row:
            pending.append(_rows_of(part, slice(1)))
            has_queued_single_row = True


def _rows_of(request: Request, rows: slice) -> Request:
    return {name: values[rows] for name, values in request.items()}


def check_agreement(
    run: Callable[[Request], Sequence[np.ndarray]], request: Request, expected: Request, tolerance: float = 1e-5
) -> None:
    """Refuses the export unless ``run`` gives the expected outputs, in their order. Floats may differ by a share."""
    try:
        outputs = run(request)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        raise _disagreement_error(f"ONNX Runtime fails on rows that TensorFlow takes: {error}") from None
    for in_onnx, (name, in_tf) in zip(outputs, expected.items(), strict=True):
        if in_onnx.shape != in_tf.shape:
            problem = f"{name!r} has the shape {in_onnx.shape} in ONNX, and {in_tf.shape} in TensorFlow"
            raise _disagreement_error(problem)
        if in_onnx.dtype.kind == "f":
            is_same = np.isclose(in_onnx, in_tf, rtol=tolerance, atol=tolerance / 10, equal_nan=True)
        else:
            is_same = in_onnx == in_tf
        if not is_same.all():
            row = np.argwhere(~is_same)[0][0]
            cells = {column: values[row : row + 1].tolist()[0] for column, values in request.items()}
            problem = f"{name!r} is {in_onnx[row]} in ONNX, and {in_tf[row]} in TensorFlow, for {cells!s:.600}"
            raise _disagreement_error(problem)


def _disagreement_error(problem: str) -> TftflowError:
    return TftflowError(f"{problem}. So nothing was written. Change that feature, or export a SavedModel.")
