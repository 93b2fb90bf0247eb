"""The step table. Validation, error messages and docs/steps.md all come from it.

A new step is one entry here, and one function of the same name in preprocessing/steps/.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tftflow.config.settings import ColumnType, DefaultGroup
from tftflow.steps import rules
from tftflow.steps.step_types import Kind, Layout, Param, Params, StepType


def _one_row(value: Any) -> Any:
    """TFT writes boundaries as a matrix of one row; take that too."""
    return value[0] if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list) else value


Count = Annotated[int, Field(ge=1, lt=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]
Word64 = Annotated[int, Field(ge=0, lt=2**63)]
Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63 - 1)]
Float32 = Annotated[float, Field(ge=-3.4e38, le=3.4e38)]
NgramLength = Annotated[int, Field(ge=1, le=100)]
Constant = bool | int | float | str | None
Boundaries = Annotated[list[Int64 | Float32], Field(min_length=1), BeforeValidator(_one_row)]
Width = Annotated[int, Field(ge=1, le=rules.MAX_DENSE_WIDTH)]
DatePart = Literal["year", "quarter", "month", "day", "day_of_week", "day_of_year", "hour", "minute", "second"]

NUMBERS: tuple[ColumnType, ...] = ("int", "float", "bool", "timestamp")
TOKENS: tuple[ColumnType, ...] = ("string", "int", "bool", "timestamp")
ANY: tuple[ColumnType, ...] = (*NUMBERS, "string")
TEXT: tuple[ColumnType, ...] = ("string",)
IDS: tuple[ColumnType, ...] = ("int", "bool")

DENSE: tuple[Layout, ...] = ("scalar", "vector")
FLAT: tuple[Layout, ...] = ("scalar", "vector", "list")
ROWS: tuple[Layout, ...] = ("vector", "list")

FLOAT = rules.gives("float")
STRING = rules.gives("string")
TOKEN_LIST = rules.gives("string", (None,))

ELEMENTWISE = Param("elementwise", bool, False)
KEY = Param("key", str, names="column")
PER_KEY = (ELEMENTWISE, Param("key_vocabulary_filename", str | None, None))
WEIGHTS = Param("weights", str | None, None, names="column")
OUTPUT_RANGE = (Param("output_min", Float32, 0.0), Param("output_max", Float32, 1.0))
OUTPUT_DTYPE = Param("output_dtype", Literal["float32"] | None, None)
NUM_BUCKETS = Param("num_buckets", Annotated[int, Field(ge=1, le=1_000_000)])
EPSILON = Param("epsilon", Annotated[float, Field(gt=0, lt=1)] | None, None)
BOUNDARIES = (Param("bucket_boundaries", Boundaries),)
UNSEEN = (Param("num_oov_buckets", Annotated[int, Field(ge=0, lt=2**31)], 0), Param("default_value", Int64, -1))
FILE_FORMAT = Param("file_format", Literal["text", "tfrecord_gzip"], "text")
NGRAMS = (Param("ngram_range", tuple[NgramLength, NgramLength]), Param("separator", str, " "))
DEPTH = (Param("depth", Width | None, None),)


def _always(params: Params) -> bool:
    return True


def _cast_is_complete(kinds: Sequence[Kind], params: Params) -> bool:
    return kinds[0].complete and kinds[0].type != "string"


_fitted = functools.partial(StepType, fits=_always)
_per_key = functools.partial(_fitted, marks=True)
_filling = functools.partial(StepType, complete=lambda kinds, params: True)
_gapping = functools.partial(StepType, complete=lambda kinds, params: False)

_TABLE = (
    _filling(
        "fill",
        "Missing",
        "Replaces missing values with `mean`, `median`, `min`, `max`, `mode` or `{value: X}`. A vector gets each "
        "position's own statistic (one `mode` serves all); an empty list gets one value.",
        ANY,
        rules.fill,
        (
            Param("statistic", Literal["mean", "median", "min", "max", "mode"] | None, None),
            Param("value", Constant, None),
        ),
        fits=lambda params: params["statistic"] is not None,
    ),
    _filling(
        "is_missing", "Missing", "1 where the value is missing or the list is empty, else 0.", ANY, rules.is_missing
    ),
    _gapping("log", "Numbers", "The natural logarithm. Missing for 0 and below.", NUMBERS, FLOAT),
    _gapping("log1p", "Numbers", "log(1 + x). Missing for -1 and below.", NUMBERS, FLOAT),
    _gapping("sqrt", "Numbers", "The square root. Missing below 0.", NUMBERS, FLOAT),
    StepType("abs", "Numbers", "The absolute value.", NUMBERS, rules.same_type),
    StepType(
        "cast",
        "Numbers",
        "Converts the type. To an int, fractions are cut off; text that is no such number becomes missing.",
        ANY,
        rules.cast,
        (Param("dtype", Literal["int", "float", "string", "int64", "float32"]),),
        complete=_cast_is_complete,
    ),
    StepType(
        "clip",
        "Numbers",
        "Limits values to `min` and `max`, or to two fitted `quantiles` such as [0.01, 0.99].",
        NUMBERS,
        rules.clip,
        (
            Param("min", Constant, None),
            Param("max", Constant, None),
            Param("quantiles", tuple[Share, Share] | None, None),
        ),
        fits=lambda params: params["quantiles"] is not None,
    ),
    _fitted(
        "scale_to_z_score",
        "Scaling",
        "(x - mean) / standard deviation. A constant column is only centred.",
        NUMBERS,
        FLOAT,
        (ELEMENTWISE, OUTPUT_DTYPE),
    ),
    _per_key(
        "scale_to_z_score_per_key",
        "Scaling",
        "The same within each key. An unseen key keeps the raw value.",
        NUMBERS,
        FLOAT,
        (KEY, *PER_KEY, OUTPUT_DTYPE),
    ),
    _fitted(
        "scale_to_0_1",
        "Scaling",
        "(x - min) / (max - min). A constant column gets sigmoid(x).",
        NUMBERS,
        FLOAT,
        (ELEMENTWISE,),
    ),
    _per_key(
        "scale_to_0_1_per_key",
        "Scaling",
        "The same within each key. Unseen and single-valued keys get sigmoid(x).",
        NUMBERS,
        FLOAT,
        (KEY, *PER_KEY),
    ),
    _fitted(
        "scale_by_min_max",
        "Scaling",
        "`scale_to_0_1`, stretched to another range.",
        NUMBERS,
        FLOAT,
        (*OUTPUT_RANGE, ELEMENTWISE),
    ),
    _per_key(
        "scale_by_min_max_per_key",
        "Scaling",
        "`scale_to_0_1_per_key`, stretched to another range.",
        NUMBERS,
        FLOAT,
        (KEY, *OUTPUT_RANGE, *PER_KEY),
    ),
    _fitted(
        "scale_to_gaussian",
        "Scaling",
        "Pulls in long tails with a fitted Tukey HH distribution; otherwise a z-score. The fit is TFT's for one "
        "batch that holds all rows.",
        NUMBERS,
        FLOAT,
        (ELEMENTWISE, OUTPUT_DTYPE),
    ),
    _fitted(
        "scale_robust",
        "Scaling",
        "(x - median) / interquartile range. With no range, it is only centred.",
        NUMBERS,
        FLOAT,
        (ELEMENTWISE,),
    ),
    _fitted(
        "bucketize",
        "Buckets",
        "The number of the value's quantile bucket, from 0.",
        NUMBERS,
        rules.buckets,
        (NUM_BUCKETS, EPSILON, WEIGHTS, ELEMENTWISE),
    ),
    _per_key(
        "bucketize_per_key",
        "Buckets",
        "The same within each key. An unseen key gets -1.",
        NUMBERS,
        rules.buckets,
        (NUM_BUCKETS, KEY, EPSILON, WEIGHTS),
    ),
    StepType(
        "apply_buckets", "Buckets", "How many of the boundaries are at or below x.", NUMBERS, rules.buckets, BOUNDARIES
    ),
    StepType(
        "apply_buckets_with_interpolation",
        "Buckets",
        "The place of x among the boundaries, from 0 to 1.",
        NUMBERS,
        FLOAT,
        BOUNDARIES,
    ),
    _fitted(
        "compute_and_apply_vocabulary",
        "Categories",
        "The token's rank by count, by summed `weights`, or by mutual information with `labels`. TFT's coverage "
        "parameters need a Python `key_fn`, and so a module.",
        TOKENS,
        rules.vocabulary,
        (
            Param("top_k", Count | None, None),
            Param("frequency_threshold", Annotated[float, Field(ge=0)] | None, None),
            *UNSEEN,
            Param("vocab_filename", str | None, None),
            WEIGHTS,
            Param("labels", str | None, None, names="column"),
            Param("use_adjusted_mutual_info", bool, False),
            Param("min_diff_from_avg", float | None, 0.0),
            Param("fingerprint_shuffle", bool, False),
            FILE_FORMAT,
            Param("store_frequency", bool, False),
            Param("reserved_tokens", list[str] | None, None),
        ),
    ),
    StepType(
        "apply_vocabulary",
        "Categories",
        "Looks tokens up in a UTF-8 `file`, one a line, or in another `feature`'s vocabulary.",
        TOKENS,
        rules.apply_vocabulary,
        (Param("file", str | None, None, names="file"), Param("feature", str | None, None), *UNSEEN, FILE_FORMAT),
        marks=True,
    ),
    StepType(
        "hash_strings",
        "Categories",
        "A hash of the token, below `hash_buckets`. `key` is two integers that salt it.",
        TOKENS,
        rules.hash_strings,
        (Param("hash_buckets", Count), Param("key", tuple[Word64, Word64] | None, None)),
    ),
    _filling("one_hot", "Categories", "A vector with a 1 at the id; all 0 for -1.", IDS, rules.one_hot, DEPTH, DENSE),
    _filling("multi_hot", "Categories", "A vector with a 1 at each of the row's ids.", IDS, rules.multi_hot, DEPTH),
    _fitted(
        "count_encode",
        "Categories",
        "How often the token occurs in the fitted data, or its share; 0 when unseen.",
        TOKENS,
        FLOAT,
        (Param("normalize", bool, False),),
    ),
    StepType("lower", "Text", "Lower case, in any script.", TEXT, STRING),
    _gapping("strip", "Text", "Removes white space at both ends, no-break spaces too.", TEXT, STRING),
    _gapping(
        "regex_replace",
        "Text",
        "Replaces matches of an RE2 `pattern`; `\\1` in `rewrite` is its first group.",
        TEXT,
        STRING,
        (Param("pattern", str), Param("rewrite", str, ""), Param("replace_global", bool, True)),
    ),
    _filling(
        "split",
        "Text",
        "Splits at `separator`, or else at white space. Empty tokens are dropped.",
        TEXT,
        rules.split,
        (Param("separator", Annotated[str, Field(min_length=1)] | None, None),),
        FLAT,
    ),
    _filling("ngrams", "Text", "Every run of tokens with a length in `ngram_range`.", TEXT, TOKEN_LIST, NGRAMS, ROWS),
    _filling("bag_of_words", "Text", "`ngrams` without repeats.", TEXT, TOKEN_LIST, NGRAMS, ROWS),
    _filling("word_count", "Text", "The number of tokens.", ANY, rules.gives("int", ()), (), (*ROWS, "nested list")),
    _fitted(
        "tfidf",
        "Text",
        "From a list of ids, writes `NAME_index` (the distinct ids) and `NAME_weight`.",
        IDS,
        rules.tfidf,
        (Param("vocab_size", Count | None, None), Param("smooth", bool, True)),
        ROWS,
        suffixes=("_index", "_weight"),
    ),
    _filling(
        "deduplicate_tensor_per_row",
        "Text",
        "Keeps the first of each value in a row.",
        ANY,
        rules.deduplicate,
        (),
        FLAT,
    ),
    StepType(
        "stack",
        "Several columns",
        "Joins the columns into one vector. Ids stay ids, with the largest cardinality.",
        ANY,
        rules.stack,
        (),
        DENSE,
        combines=True,
    ),
    StepType(
        "cross",
        "Several columns",
        "Joins the values into one token, for a vocabulary or a hash. Missing if any is.",
        ANY,
        rules.cross,
        (Param("separator", str, "_X_"),),
        ("scalar",),
        combines=True,
    ),
    _gapping("ratio", "Several columns", "a / b. Missing when b is 0.", NUMBERS, rules.ratio, (), DENSE, combines=True),
    StepType(
        "difference",
        "Several columns",
        "a - b; seconds for timestamps.",
        NUMBERS,
        rules.difference,
        (),
        DENSE,
        combines=True,
    ),
    _fitted(
        "pca",
        "Several columns",
        "The vector times `tft.pca`'s matrix, without centring. Missing if any of its values is, so `fill` first.",
        NUMBERS,
        rules.pca,
        (Param("output_dim", Count),),
        DENSE,
        combines=True,
    ),
    StepType(
        "date_part",
        "Other",
        "A part of a UTC time or of epoch seconds. Days, months and quarters count from 1, and Monday is 0. With "
        "`cyclic`, its sine and cosine.",
        ("timestamp", "int"),
        rules.date_part,
        (Param("part", DatePart), Param("cyclic", bool, False)),
    ),
    StepType(
        "pad",
        "Other",
        "Pads or cuts a list to `length`. Without a `value` the padding is missing; after ids it is one extra last id.",
        ANY,
        rules.pad,
        (Param("length", Count), Param("value", Constant, None)),
        FLAT,
        complete=rules.pad_is_complete,
    ),
    StepType(
        "decode_image",
        "Other",
        "JPEG, PNG, GIF or BMP bytes, resized, as floats from 0 to 1.",
        TEXT,
        rules.decode_image,
        (Param("height", Count), Param("width", Count), Param("channels", Literal[1, 3, 4], 3)),
        ("scalar",),
    ),
)

STEPS = {step.name: step for step in _TABLE}

VOCABULARY = "compute_and_apply_vocabulary"

DEFAULT_STEPS: dict[DefaultGroup, list[Any]] = {
    "number": ["scale_to_z_score"],
    "timestamp": ["scale_to_z_score"],
    "string": [{VOCABULARY: {"top_k": 1_000_000, "num_oov_buckets": 1}}],
    "bool": [],
}
LABEL_STEPS: dict[str, list[Any]] = {"string": [VOCABULARY]}


def default_group(column_type: ColumnType) -> DefaultGroup:
    return "number" if column_type == "int" or column_type == "float" else column_type
