"""Times the plumbing that tftflow has of its own, beside the library call that could replace it.

Usage: python -m benchmarks.plumbing.
"""

from __future__ import annotations

import timeit
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.formats.tfrecord import writer
from tftflow.formats.tfrecord.bsl_internals import ExampleDecoder, ExampleEncoder
from tftflow.formats.tfrecord.decoder import decode_examples

ROWS = 100_000


def compare(what: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    our_seconds, their_seconds = (np.median(timeit.repeat(call, number=1, repeat=3)) for call in (ours, theirs))
    print(f"| {what} | {our_seconds:.2f} | {their_seconds:.2f} |", flush=True)


def _as_lists(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch([buffers.renest([], column) for column in batch.columns], batch.schema.names)


def main() -> None:
    draw = np.random.default_rng(0)
    numbers = {f"i{n}": draw.normal(size=ROWS).astype(np.float32) for n in range(13)}
    ids = {f"c{n}": draw.integers(10**6, size=ROWS) for n in range(26)}
    transformed = pa.record_batch(numbers | ids)
    lists = _as_lists(transformed)
    compare(
        f"Encoding {ROWS:,} transformed click rows",
        lambda: list(writer.encode_records(transformed)),
        lambda: writer._framed(ExampleEncoder(None).Encode(lists)),
    )
    tokens = {name: pa.array(values).cast(pa.large_string()).cast(pa.large_binary()) for name, values in ids.items()}
    raw = pa.record_batch(numbers | tokens)
    records = ExampleEncoder(None).Encode(_as_lists(raw))
    batches = [records[start : start + 10_000] for start in range(0, ROWS, 10_000)]
    compare(
        f"Decoding {ROWS:,} raw click rows",
        lambda: [decode_examples(batch, raw.schema.names) for batch in batches],
        lambda: [ExampleDecoder().DecodeBatch(batch) for batch in batches],
    )


if __name__ == "__main__":
    main()
