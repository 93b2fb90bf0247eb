"""What each step makes of its input, and the combinations that it refuses. The step table points here."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tftflow.config.settings import ColumnType
from tftflow.steps.step_types import Kind, Params, StepError

Rule = Callable[[Sequence[Kind], Params], Kind]

MAX_DENSE_WIDTH = 20_000  # of one_hot and multi_hot
MAX_ROW_VALUES = 100_000_000  # in what any step makes of one row


def gives(column_type: ColumnType, shape: tuple[int | None, ...] | None = None) -> Rule:
    def rule(kinds: Sequence[Kind], params: Params) -> Kind:
        _check_shared_params(kinds[0], params)
        return Kind(column_type, kinds[0].shape if shape is None else shape)

    return rule


def buckets(kinds: Sequence[Kind], params: Params) -> Kind:
    _check_shared_params(kinds[0], params)
    count: int = params.get("num_buckets") or len(params["bucket_boundaries"]) + 1
    return Kind("int", kinds[0].shape, True, count + (not kinds[0].complete))


def hash_strings(kinds: Sequence[Kind], params: Params) -> Kind:
    return Kind("int", kinds[0].shape, True, params["hash_buckets"])


def vocabulary(kinds: Sequence[Kind], params: Params) -> Kind:
    reserved = params.get("reserved_tokens") or []
    if len(set(reserved)) < len(reserved):
        raise StepError("has a token twice in reserved_tokens. Remove one")
    if params["file_format"] == "text" and not all(re.fullmatch(r"[^\r\n]+", token) for token in reserved):
        raise StepError("cannot reserve an empty token or a line break in a text file. Set file_format: tfrecord_gzip")
    return Kind("int", kinds[0].shape, True, least_vocabulary_ids(len(reserved) or 1, params))


def least_vocabulary_ids(tokens: int, params: Params) -> int:
    unseen: int = params["num_oov_buckets"]
    return tokens + unseen if unseen else max(tokens, int(params["default_value"]) + 1)


def _check_shared_params(kind: Kind, params: Params) -> None:
    if params.get("elementwise") and None in kind.shape:
        raise StepError(f"cannot be elementwise on a {kind.layout}. Remove `elementwise`, or `pad` the list first")
    if params.get("elementwise") and params.get("key_vocabulary_filename") is not None:
        raise StepError("cannot be elementwise with a key_vocabulary_filename, as in TFT. Remove one of the two")
    if params.get("output_min", 0) >= params.get("output_max", 1):
        raise StepError("needs output_min to be less than output_max")
    if (bounds := params.get("ngram_range")) and bounds[0] > bounds[1]:
        raise StepError("needs an ngram_range of [shortest, longest]")
    if (edges := params.get("bucket_boundaries")) and list(edges) != sorted(edges):
        raise StepError("needs bucket_boundaries in rising order")


def cell_value(value: Any, column_type: ColumnType) -> Any:
    """A constant from the config as a value of that type; a fraction stays a float."""
    if column_type == "string":
        return str(value).lower() if isinstance(value, bool) else str(value)
    if isinstance(value, str):
        try:
            if column_type != "timestamp":
                raise ValueError
            moment = datetime.datetime.fromisoformat(value)
        except ValueError:
            wanted = "a date such as 2024-06-01" if column_type == "timestamp" else "a number"
            raise StepError(f"needs {wanted} for this {column_type} column, not {value!r}") from None
        return int(moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp())
    if abs(value) > 3.4e38:
        raise StepError(f"cannot use {value}: it is beyond float32")
    return int(value) if column_type != "float" and value == int(value) and abs(value) < 2**63 else float(value)


def _holding(kind: Kind, *constants: Any) -> Kind:
    """The kind that also holds these constants."""
    values = [cell_value(constant, kind.type) for constant in constants if constant is not None]
    if any(isinstance(value, float) for value in values):
        return Kind("float", kind.shape)
    return Kind("int", kind.shape) if kind.type == "bool" and set(values) - {0, 1} else Kind(kind.type, kind.shape)


def fill(kinds: Sequence[Kind], params: Params) -> Kind:
    kind, statistic = kinds[0], params["statistic"]
    if (statistic is None) == (params["value"] is None):
        raise StepError("needs one of mean, median, min, max, mode and {value: X}")
    if kind.type == "string" and statistic not in (None, "mode"):
        raise StepError(f"cannot take the {statistic} of text. Use mode, or {{value: X}}")
    if statistic in ("mean", "median") and kind.type != "timestamp":
        return Kind("float", kind.shape)
    return _holding(kind, params["value"])


def is_missing(kinds: Sequence[Kind], params: Params) -> Kind:
    return Kind("bool", () if None in kinds[0].shape else kinds[0].shape)


def same_type(kinds: Sequence[Kind], params: Params) -> Kind:
    return Kind(kinds[0].type, kinds[0].shape)


def cast(kinds: Sequence[Kind], params: Params) -> Kind:
    return Kind(params["dtype"].removesuffix("64").removesuffix("32"), kinds[0].shape)


def clip(kinds: Sequence[Kind], params: Params) -> Kind:
    bounds = params["min"], params["max"]
    if (bounds == (None, None)) == (params["quantiles"] is None):
        raise StepError("needs bounds (`min`, `max` or both), or else `quantiles: [low, high]`")
    low, high = params["quantiles"] or [None if b is None else cell_value(b, kinds[0].type) for b in bounds]
    if low is not None and high is not None and low > high:
        raise StepError("has a lower bound above its upper bound")
    if params["quantiles"] and kinds[0].type != "timestamp":
        return Kind("float", kinds[0].shape)
    return _holding(kinds[0], *bounds)


def apply_vocabulary(kinds: Sequence[Kind], params: Params) -> Kind:
    if (params["file"] is None) == (params["feature"] is None):
        raise StepError("needs either `file` or `feature`")
    return vocabulary(kinds, params)


def check_width(ids: int, most: int = MAX_DENSE_WIDTH) -> None:
    if ids > most:
        raise StepError(
            f"would be at least {ids:,} wide, and the limit is {most:,}. "
            "Lower the number of buckets or tokens before it, or leave the ids for an embedding"
        )


def _size(kind: Kind, params: Params, name: str, most: int = MAX_DENSE_WIDTH) -> int:
    if params[name] is None and not (kind.ids or kind.type == "bool"):
        raise StepError(f"needs ids. Put a vocabulary, hash_strings or a bucket step before it, or give `{name}`")
    check_width(params[name] or kind.least_ids, most)
    return int(params[name] or -1)


def one_hot(kinds: Sequence[Kind], params: Params) -> Kind:
    return Kind("float", (*kinds[0].shape, _size(kinds[0], params, "depth")))


def multi_hot(kinds: Sequence[Kind], params: Params) -> Kind:
    return Kind("float", (_size(kinds[0], params, "depth"),))


def tfidf(kinds: Sequence[Kind], params: Params) -> Kind:
    _size(kinds[0], params, "vocab_size", MAX_ROW_VALUES)
    return Kind("float", (None,))


def split(kinds: Sequence[Kind], params: Params) -> Kind:
    return Kind("string", (None,))


def deduplicate(kinds: Sequence[Kind], params: Params) -> Kind:
    return replace(kinds[0], shape=(None,))


def pad(kinds: Sequence[Kind], params: Params) -> Kind:
    padded = _holding(kinds[0], params["value"])
    if not kinds[0].ids or padded.type != "int":
        return Kind(padded.type, (params["length"],))
    past_padding = 0 if params["value"] is None else int(params["value"]) + 1
    has_padding_id = params["value"] is None and not pad_is_complete(kinds, params)
    return Kind("int", (params["length"],), True, max(kinds[0].least_ids + has_padding_id, past_padding))


def pad_is_complete(kinds: Sequence[Kind], params: Params) -> bool:
    is_long_enough = math.prod(size or 0 for size in kinds[0].shape) >= params["length"]
    return kinds[0].complete and (params["value"] not in (None, "") or is_long_enough)


def stack(kinds: Sequence[Kind], params: Params) -> Kind:
    types = {kind.type for kind in kinds}
    if "string" in types and len(types) > 1:
        raise StepError("cannot mix text and numbers. Encode the text in a feature of its own")
    sizes = [math.prod(size or 0 for size in kind.shape) for kind in kinds]
    width = -1 if any(-1 in kind.shape for kind in kinds) else sum(sizes)
    joined = kinds[0].type if len(types) == 1 else "float" if "float" in types else "int"
    ids = joined == "int" and all(kind.ids or kind.type == "bool" for kind in kinds)
    return Kind(joined, (width,), ids, max(kind.least_ids for kind in kinds))


def cross(kinds: Sequence[Kind], params: Params) -> Kind:
    if len(kinds) < 2:
        raise StepError("needs two columns or more: `from: [a, b]`")
    return Kind("string")


def _pair(kinds: Sequence[Kind]) -> tuple[int | None, ...]:
    if len(kinds) != 2 or kinds[0].shape != kinds[1].shape:
        raise StepError("needs two columns of one shape: `from: [a, b]`")
    return kinds[0].shape


def ratio(kinds: Sequence[Kind], params: Params) -> Kind:
    return Kind("float", _pair(kinds))


def difference(kinds: Sequence[Kind], params: Params) -> Kind:
    return Kind("float" if any(kind.type == "float" for kind in kinds) else "int", _pair(kinds))


def pca(kinds: Sequence[Kind], params: Params) -> Kind:
    width = stack(kinds, params).shape[0] or 0
    if 0 <= width < params["output_dim"]:
        raise StepError(f"cannot make {params['output_dim']} components from {width} values. Lower output_dim")
    return Kind("float", (params["output_dim"],))


def date_part(kinds: Sequence[Kind], params: Params) -> Kind:
    if not params["cyclic"]:
        return Kind("int", kinds[0].shape, ids=params["part"] != "year")
    if params["part"] == "year" or None in kinds[0].shape:
        raise StepError("cannot be cyclic for the year, or on a list. Remove `cyclic`")
    return Kind("float", (*kinds[0].shape, 2))


def decode_image(kinds: Sequence[Kind], params: Params) -> Kind:
    return Kind("float", (params["height"], params["width"], params["channels"]))
