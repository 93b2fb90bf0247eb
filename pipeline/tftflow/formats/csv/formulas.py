"""Text that a spreadsheet would run, and the leading apostrophe that keeps it text.

Text that only looks escaped gets one more, so that taking one off always gives the value back.
"""

from __future__ import annotations

import contextlib
import functools
import json
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tftflow.system import storage

_FORMULA = r"(?:[\t\r]|\s*(?:=|[-+@](?s:.)))"
_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?$"
_SHARD = re.compile(
    r"(?:(.*)/transformed_examples/Split-[^/]+|.*)/transformed_examples-\d+-of-\d+\.csv(\.gz)?", re.DOTALL
)


def escaped(cells: pa.Array) -> pa.Array:
    """Puts an apostrophe before each cell that a spreadsheet would run. A signed number needs none."""
    is_formula = pc.match_substring_regex(cells, f"^'*{_FORMULA}")
    if not is_formula.true_count:
        return cells
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(is_formula, pc.binary_replace_slice(cells, 0, 0, "'"), cells)


def unescaped(cells: pa.Array) -> pa.Array:
    """Takes off the apostrophes that `escaped` has added."""
    is_escaped = pc.match_substring_regex(cells, f"^'+{_FORMULA}")
    return pc.if_else(is_escaped, pc.binary_replace_slice(cells, 0, 1, ""), cells) if is_escaped.true_count else cells


def unescaped_names(names: Sequence[str]) -> list[str]:
    return list(unescaped(pa.array(names, pa.large_string())).to_pylist())


def are_escaped_in(path: str) -> bool:
    """Tells whether a file is a shard of ours with escaped formulas.

    A shard that was moved away from its manifest is taken to have them, since that is the default.
    """
    shard = _SHARD.fullmatch(path)
    if shard and shard[1]:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            return _were_escaped(storage.stat(storage.join(shard[1], "manifest.json")))
    return bool(shard)


@functools.lru_cache
def _were_escaped(manifest: storage.FileInfo) -> bool:
    """Tells whether the job that wrote this manifest escaped formulas."""
    return bool(json.loads(storage.read_bytes(manifest.path))["config"]["output"].get("escape_formulas"))
