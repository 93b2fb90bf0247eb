"""The floor: the click job's arithmetic in Polars, in memory, to gzipped Parquet.

It makes no transform_fn, TFRecords or statistics.

Usage: polars_floor.py INPUT OUTPUT
"""

import sys
from pathlib import Path

import polars as pl

NUMBERS = [f"i{index}" for index in range(13)]
TOKENS = [f"c{index}" for index in range(26)]


def vocabulary(tokens: pl.Series) -> pl.Series:
    counts = tokens.drop_nulls().value_counts().filter(pl.col("count") >= 5)
    return counts.sort("count", tokens.name, descending=True)[tokens.name]


def main(path: str, output: str) -> None:
    schema = dict.fromkeys(["label", *NUMBERS], pl.Int64) | dict.fromkeys(TOKENS, pl.String)
    table = pl.read_csv(path, schema=schema)
    logs = pl.col(NUMBERS).fill_null(0).log1p()
    columns = [((logs - logs.mean()) / logs.std(ddof=0)).cast(pl.Float32)]
    for folder in ("assets", "transformed_examples"):
        Path(output, folder).mkdir(parents=True)
    for name in TOKENS:
        known = vocabulary(table[name])
        known.to_frame().write_csv(Path(output, "assets", name), include_header=False)
        ids = pl.int_range(len(known), eager=True)
        columns.append(pl.col(name).replace_strict(known, ids, default=len(known), return_dtype=pl.Int64))
    table.with_columns(columns).write_parquet(Path(output, "transformed_examples", "part.parquet"), compression="gzip")


if __name__ == "__main__":
    main(*sys.argv[1:])
