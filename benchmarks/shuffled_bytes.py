"""The bytes that the histories' stage shuffles for each row of an input in no order of time: shuffled_bytes.py

It runs the stage's own code for cutting and packing, as on a remote runner, and counts the bytes of each piece
in Beam's coding. Nothing is timed. For each size it takes one block on the way to the keys, and one batch of results on
the way back, whose rows are drawn from all of an input of that size. So a terabyte is simulated, not read.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from apache_beam.coders import FastPrimitivesCoder

from tftflow.execution.cross_row.shuffle import GATHERED_BYTES, Shuffle
from tftflow.execution.options import plan_execution
from tftflow.features.history.definition import window_column
from tftflow.features.steps.window import Window
from tftflow.input.cross_row import BLOCK_BITS, KEPT, ROW

INPUT_BYTES_A_ROW = 100
SIZES = {"100 MB": 10**8, "1 GB": 10**9, "10 GB": 10**10, "100 GB": 10**11, "1 TB": 10**12}
WINDOWS = [Window(within=span, statistic=name) for span in ("1d", "7d") for name in ("sum", "mean")]
MOST_GROWTH = 1.5  # for a hundred times the input


def bytes_a_row(input_bytes: int) -> tuple[float, float]:
    """On the way to the keys, and on the way back."""
    draw, shuffle = np.random.default_rng(0), Shuffle.of(input_bytes, 1, None, "")
    block_bytes = plan_execution(["--runner=PortableRunner"], input_bytes).block_bytes  # No runner is started.
    rows, rows_a_block = input_bytes // INPUT_BYTES_A_ROW, block_bytes // INPUT_BYTES_A_ROW

    count = min(rows_a_block, GATHERED_BYTES // 32)
    columns = {"key": draw.integers(0, rows // 100, count), "time": 1_700_000_000 + draw.integers(0, 10**7, count)}
    columns |= {"amount": draw.random(count), ROW: np.arange(count), KEPT: np.ones(count, bool)}
    there = _encoded_bytes(shuffle.by_key(pa.record_batch(columns), ["key"])) / count

    count = min(rows // shuffle.partitions, GATHERED_BYTES // (8 * (1 + len(WINDOWS))))
    blocks, places = np.divmod(draw.integers(0, rows, count), rows_a_block)
    results = {window_column("card.amount", window): draw.random(count) for window in WINDOWS}
    back = _encoded_bytes(shuffle.by_page([pa.record_batch({ROW: blocks << BLOCK_BITS | places} | results)])) / count
    return there, back


def _encoded_bytes(elements: Iterable[Any]) -> int:
    coder = FastPrimitivesCoder()
    return sum(len(coder.encode(element)) for element in elements)


def main() -> int:
    print("| Input | To the keys | Back | Both |\n|---|---|---|---|")
    totals = []
    for name, size in SIZES.items():
        there, back = bytes_a_row(size)
        totals.append(there + back)
        print(f"| {name} | {there:.1f} | {back:.1f} | {there + back:.1f} |")
    growth = max(larger / smaller for smaller, larger in zip(totals, totals[2:], strict=False))
    print(f"\nA hundred times the input shuffles at most {growth:.2f} times the bytes a row.")
    return 0 if growth <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
