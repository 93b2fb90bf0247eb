"""TensorFlow inside a worker process."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar, cast

import pyarrow as pa
import tensorflow as tf

from tftflow.backend.op_errors import op_error_text
from tftflow.errors import TftflowError, listed
from tftflow.input.rows import Block

Loaded = TypeVar("Loaded")

# Rows in a batch of user code, whose memory we cannot foresee. The second is stock TFT's own number.
USER_ROWS = 8192
USER_ROWS_WITH_KEYS = 1000

_lock = threading.Lock()
_loaded: dict[Hashable, Any] = {}


def limit_threads(workers: int = 1) -> None:
    """Beam already keeps every core busy, and Dataflow starts a process for each. The first call decides."""
    threading_config = tf.config.threading
    if not threading_config.get_inter_op_parallelism_threads():
        with contextlib.suppress(RuntimeError):  # TensorFlow has started, in a program that is not ours
            threading_config.set_intra_op_parallelism_threads(1)
            threading_config.set_inter_op_parallelism_threads(workers)


def slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    return (batch.slice(start, rows) for start in range(0, batch.num_rows, rows))


def shared(key: Hashable, load: Callable[[], Loaded]) -> Loaded:
    """One copy for all of a process's threads. Passes follow one another, so only the latest is kept."""
    with _lock:
        if key not in _loaded:
            _loaded.clear()
            _loaded[key] = load()
        return cast(Loaded, _loaded[key])


@contextlib.contextmanager
def explaining_tensorflow(block: Block) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        files = listed(dict.fromkeys(part.file.path for part in block.parts), most=3)
        notes = "".join(f"{note}\n" for note in getattr(error, "__notes__", ()))
        raise TftflowError(
            f"The preprocessing failed on a row of {files}: {op_error_text(error.message)}\n{notes}"
            "Correct that row or the step, or leave the row out with `filter`."
        ) from error
