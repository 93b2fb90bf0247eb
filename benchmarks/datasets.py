"""The benchmarks' inputs. All are synthetic and seeded, and each is made once and then found in its folder."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

NUMBERS = [f"i{index}" for index in range(13)]
TOKENS = [f"c{index}" for index in range(26)]
WIDE_ROWS = 2000
DAYS = 30

# As in Criteo's click logs: from a handful of categories to a million.
_CATEGORIES = (
    *(1460, 583, 1_000_000, 200_000, 305, 24, 12_517, 633, 3, 93_145, 5683, 800_000, 3194),
    *(27, 14_992, 500_000, 10, 5652, 2173, 4, 700_000, 18, 15, 286_181, 105, 142_572),
)
_CHUNK_ROWS = 1_000_000
_RECORD_FILES = 4


def clicks_csv(folder: Path, rows: int) -> Path:
    """A label, 13 counts and 26 hashed categories, with gaps: about 243 bytes a row."""
    return cached(folder / f"clicks-{rows}.csv", lambda path: _write_csv(path, _clicks(rows)))


def clicks_tfrecord(folder: Path, rows: int) -> Path:
    """The same rows as a folder of gzipped tf.Examples."""
    return cached(folder / f"clicks-{rows}-tfrecord", lambda path: _write_examples(path, _clicks(rows)))


def clicks_jsonl(folder: Path, rows: int) -> Path:
    """The same rows as JSON Lines, without the keys of missing values, as BigQuery exports them."""

    def write(path: Path) -> None:
        with path.open("w") as file:
            for row in (
                row for table in _clicks(rows) for batch in table.to_batches(10_000) for row in batch.to_pylist()
            ):
                print(
                    json.dumps({key: cell for key, cell in row.items() if cell is not None}, separators=(",", ":")),
                    file=file,
                )

    return cached(folder / f"clicks-{rows}.jsonl", write)


def click_days(folder: Path, rows: int) -> Path:
    """A folder of day-01.csv to day-30.csv, each of so many rows."""

    def write(path: Path) -> None:
        path.mkdir()
        for day in range(1, DAYS + 1):
            _write_csv(path / f"day-{day:02}.csv", _clicks(rows, seed=day))

    return cached(folder / f"clicks-{DAYS}x{rows}", write)


def wide_csv(folder: Path) -> Path:
    """1,000 numeric and 100 string columns, with a few gaps."""
    random = np.random.default_rng(0)

    def with_gaps(values: Any) -> pa.Array:
        return pa.array(values, mask=random.random(WIDE_ROWS) < 0.02)

    def table() -> pa.Table:
        numbers = {f"n{i}": with_gaps(random.normal(i, 1 + i % 7, WIDE_ROWS).round(3)) for i in range(1000)}
        words = {f"s{i}": with_gaps([f"w{n}" for n in random.integers(3 + i, size=WIDE_ROWS)]) for i in range(100)}
        return pa.table(numbers | words)

    return cached(folder / "wide.csv", lambda path: _write_csv(path, [table()]))


def sql_config(folder: Path) -> Path:
    """500 computed columns of a few operators each, on 20 of the columns of `wide_csv`."""
    forms = (
        "n{0} * {2} + n{1}",
        "IF(n{0} > {2}, n{1}, n{0} - 1)",
        "(n{0} - n{1}) / (ABS(n{1}) + {2})",
        "n{0} + {2} > n{1}",
    )
    columns = {f"q{i}": forms[i % 4].format(i % 20, (i // 20 + i + 1) % 20, i / 8) for i in range(500)}
    return cached(folder / "sql.json", lambda path: path.write_text(json.dumps({"columns": columns})))


def narrow_csv(folder: Path) -> Path:
    """The columns that `sql_config` reads."""
    names = [f"n{i}" for i in range(20)]
    return cached(folder / "narrow.csv", lambda path: _write_csv(path, [csv.read_csv(wide_csv(folder)).select(names)]))


def small_files(folder: Path, files: int) -> Path:
    """A folder of CSV files of 20 click rows each."""

    def write(path: Path) -> None:
        path.mkdir()
        [table] = _clicks(20 * files)
        for number in range(files):
            _write_csv(path / f"part-{number:05}.csv", [table.slice(20 * number, 20)])

    return cached(folder / f"small-files-{files}", write)


def keyed_csv(folder: Path, rows: int, keys: int) -> Path:
    """A price and the key of its shop, of which every one has rows."""

    def write(path: Path) -> None:
        random = np.random.default_rng(0)
        shops = random.permutation(np.concatenate([np.arange(keys), random.integers(keys, size=rows - keys)]))
        prices = random.lognormal(3, 1, rows).round(2)
        _write_csv(path, [pa.table({"shop": _hexadecimal(_scrambled(shops, 0)), "price": prices})])

    return cached(folder / f"keyed-{rows}-{keys}.csv", write)


def tokens_csv(folder: Path, distinct: int) -> Path:
    """One column in which every token comes once, and some come again, anywhere in the file."""

    def tables() -> Iterator[pa.Table]:
        codes = _token_codes(distinct)
        for start in range(0, len(codes), _CHUNK_ROWS):
            yield pa.table({"token": _hexadecimal(codes[start : start + _CHUNK_ROWS])})

    return cached(folder / f"tokens-{distinct}.csv", lambda path: _write_csv(path, tables()))


def token_rows(distinct: int) -> int:
    return distinct + distinct // 10


def token_vocabulary(distinct: int, top_k: int) -> list[bytes]:
    """The right vocabulary of `tokens_csv`, in TFT's order: by count, then by bytes, both descending."""
    codes, counts = np.unique(_token_codes(distinct), return_counts=True)
    order = counts.argsort(kind="stable")[::-1][:top_k]
    return [b"%08x" % code for code in codes[order].tolist()]


def _token_codes(distinct: int) -> Any:
    random = np.random.default_rng(0)
    ids = np.concatenate((np.arange(distinct), random.integers(distinct, size=token_rows(distinct) - distinct)))
    random.shuffle(ids)
    return _scrambled(ids, 0)


def _clicks(rows: int, seed: int = 0) -> Iterator[pa.Table]:
    random = np.random.default_rng(seed)
    for start in range(0, rows, _CHUNK_ROWS):
        size = min(_CHUNK_ROWS, rows - start)
        arrays = [pa.array((random.random(size) < 0.25).astype(np.int64))]
        for _ in NUMBERS:
            counts = random.lognormal(2, 1.5, size).astype(np.int64)
            arrays.append(pa.array(counts, mask=random.random(size) < 0.2))
        for salt, categories in enumerate(_CATEGORIES):
            codes = _scrambled((random.zipf(1.2, size) - 1) % categories, salt)
            arrays.append(_hexadecimal(codes, missing=random.random(size) < 0.1))
        yield pa.table(arrays, names=["label", *NUMBERS, *TOKENS])


def _scrambled(ids: Any, salt: int) -> Any:
    """Knuth's multiplicative hash, which gives different 32-bit ids different codes."""
    return (ids * 2654435761 + salt).astype(np.uint32)


def _hexadecimal(codes: Any, missing: Any = None) -> pa.Array:
    digits = np.frombuffer(codes.astype(">u4").tobytes().hex().encode(), "S8")
    return pa.array(digits, pa.binary(), mask=missing).cast(pa.string())


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        print(f"Making {path}", flush=True)
        partial = path.with_name(f"{path.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial)
        partial.rename(path)
    return path


def _write_csv(path: Path, tables: Iterable[pa.Table]) -> None:
    with path.open("wb") as file:
        for index, table in enumerate(tables):
            options = csv.WriteOptions(include_header=index == 0, quoting_style="none", quoting_header="none")
            csv.write_csv(table, file, options)


def _write_examples(folder: Path, tables: Iterable[pa.Table]) -> None:
    """Written by TensorFlow and tfx-bsl, so that the input owes nothing to the code being measured."""
    import tensorflow as tf
    from tfx_bsl.public import tfxio

    encoder = tfxio.RecordBatchToExamplesEncoder()
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        paths = [str(folder / f"clicks-{index}.tfrecord.gz") for index in range(_RECORD_FILES)]
        writers = [stack.enter_context(tf.io.TFRecordWriter(path, "GZIP")) for path in paths]
        for batch in (batch for table in tables for batch in table.to_batches(20_000)):
            lists = pa.record_batch([_as_lists(column) for column in batch.columns], names=batch.schema.names)
            for index, example in enumerate(encoder.encode(lists)):
                writers[index % _RECORD_FILES].write(example)


def _as_lists(column: pa.Array) -> pa.Array:
    present = column.is_valid().to_numpy(zero_copy_only=False)
    values = column.drop_null().cast(pa.large_binary() if pa.types.is_string(column.type) else column.type)
    return pa.LargeListArray.from_arrays(np.append(0, present.cumsum()), values, mask=pa.array(~present))
