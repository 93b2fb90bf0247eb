"""Random expressions over every function, on rows with gaps, against DuckDB."""

import datetime
import random
import re
import zoneinfo
from fractions import Fraction

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import sqlglot

from recipes import computed
from speeds import slow_except
from tftflow.features.sql.terms import FUNCTIONS

ZONE = ["'America/New_York'", "'Asia/Kolkata'", "'Europe/Berlin'"]
PARTS = ["YEAR", "QUARTER", "MONTH", "ISOWEEK", "ISOYEAR", "DAY", "DAYOFYEAR", "HOUR", "MINUTE", "SECOND"]
UNITS = ["YEAR", "QUARTER", "MONTH", "ISOWEEK", "DAY", "HOUR", "MINUTE"]
TYPES = "ifsbt"
# I, F, S, B and T stand for expressions of each type. Where DuckDB answers what BigQuery would not (an error, an
# infinity, another rule), the second form gives BigQuery's documented result.
FORMS = {
    "i": [
        *(
            "(I + I)",
            "(I - I)",
            "(I * I)",
            "(- I)",
            "ABS(I)",
            "SIGN(I)",
            "LENGTH(S)",
            "UNIX_SECONDS(T)",
            "CAST(B AS INT64)",
        ),
        ("MOD(I, I)", "MOD(@1, NULLIF(@2, 0))"),
        ("DIV(I, I)", "DIV(@1, NULLIF(@2, 0))"),
        ("SAFE_CAST(F AS INT64)", "SAFE_CAST(ROUND(@1) AS INT64)"),
        ("SAFE_CAST(S AS INT64)", r"IF(REGEXP_CONTAINS(@1, r'^ *-?[0-9]+ *$'), SAFE_CAST(@1 AS INT64), NULL)"),
        *("ARRAY_LENGTH(l)", "UNIX_MILLIS(T)", "UNIX_MICROS(T)"),
        ("EXTRACT(DAYOFWEEK FROM T)", "(MOD(CAST(FLOOR(UNIX_SECONDS(@1) / 86400) AS INT64) + 700004, 7) + 1)"),
        *(f"EXTRACT({part} FROM T)" for part in PARTS),
        *(
            f"EXTRACT({part} FROM T AT TIME ZONE {zone})"
            for part, zone in zip(("HOUR", "MINUTE", "DAY"), ZONE, strict=False)
        ),
        ("TIMESTAMP_DIFF(T, T, HOUR)", "DIV(UNIX_SECONDS(@1) - UNIX_SECONDS(@2), 3600)"),
        ("TIMESTAMP_DIFF(T, T, DAY)", "DIV(UNIX_SECONDS(@1) - UNIX_SECONDS(@2), 86400)"),
    ],
    "f": [
        *("(F + I)", "(F - F)", "(F * F)", "(- F)", "ABS(F)", "FLOOR(F)", "CEIL(F)", "ROUND(F)", "ROUND(f1, 1)"),
        *("SIN(f1)", "COS(f2)", "SAFE_DIVIDE(F, F)", "CAST(I AS FLOAT64)", "ATAN2(f1, i1)"),
        ("(I / I)", "SAFE_DIVIDE(@1, @2)"),
        ("SQRT(F)", "IF(@1 >= 0, SQRT(ABS(@1)), NULL)"),
        ("LN(F)", "LN(IF(@1 > 0, @1, NULL))"),
        ("LOG10(I)", "LOG10(IF(@1 > 0, @1, NULL))"),
        ("ASIN(f1)", "ASIN(IF(ABS(f1) <= 1, f1, NULL))"),
        ("ACOS(f2)", "ACOS(IF(ABS(f2) <= 1, f2, NULL))"),
        *("EXP(f1)", "POW(f1, 2)"),
        ("POW(f1, f2)", "IF((f1 < 0 AND f2 != FLOOR(f2)) OR (f1 = 0 AND f2 < 0), NULL, POW(f1, f2))"),
        ("SAFE_CAST(S AS FLOAT64)", r"IF(REGEXP_CONTAINS(@1, r'^ *-?[0-9.]+ *$'), SAFE_CAST(@1 AS FLOAT64), NULL)"),
    ],
    "s": [
        *("CONCAT(S, '-', S)", "(S || S)", "LOWER(S)", "UPPER(S)", "TRIM(S)", "TRIM(S, 'a-')", "SUBSTR(S, 2)"),
        *(
            "REPLACE(S, 'a', '\\\\')",
            "REPLACE(S, s2, S)",
            "CAST(I AS STRING)",
            "CAST(B AS STRING)",
            "CAST(T AS STRING)",
        ),
        r"REGEXP_REPLACE(S, r'([a-z])\.?', r'<\1>')",
        (
            "SUBSTR(S, I, 2)",
            "SUBSTR(@1, CASE WHEN @2 > 0 THEN LEAST(@2, 999) WHEN @2 = 0 OR -@2 > LENGTH(@1) THEN 1 ELSE @2 END, 2)",
        ),
        ("REGEXP_EXTRACT(S, r'[a-z]+')", "NULLIF(REGEXP_EXTRACT(@1, r'[a-z]+'), '')"),
        ("REGEXP_EXTRACT(S, r'(.)b')", "NULLIF(REGEXP_EXTRACT(@1, r'(.)b'), '')"),
    ],
    "b": [
        *(
            "(B AND B)",
            "(B OR B)",
            "(NOT B)",
            "(B IS TRUE)",
            "(I IN (1, 2, I))",
            "(S NOT IN ('a', 'ab', NULL))",
            "(l IS NULL)",
        ),
        *("(F BETWEEN I AND F)", "(S LIKE 'a%')", "(S NOT LIKE '_b%')", "(S LIKE s2)", "CAST(I AS BOOL)"),
        *("STARTS_WITH(S, S)", "ENDS_WITH(S, S)", "REGEXP_CONTAINS(S, r'^a|[0-9]$')", "(T >= DATE '2021-06-01')"),
        *(f"({kind} {op} {kind})" for kind in "IFSBT" for op in ("=", "!=", "<", "<=", ">", ">=")),
        *(f"({kind} IS {word}NULL)" for kind in "IFSBT" for word in ("", "NOT ")),
    ],
    "t": [
        *(f"TIMESTAMP_TRUNC(T, {unit})" for unit in UNITS),
        *(f"TIMESTAMP_TRUNC(T, {unit}, {zone})" for unit, zone in zip(("DAY", "MONTH", "YEAR"), ZONE, strict=False)),
        *("CAST(CAST(T AS STRING) AS TIMESTAMP)", "TIMESTAMP_SECONDS(i1)"),
        *("TIMESTAMP_ADD(T, INTERVAL i1 HOUR)", "TIMESTAMP_SUB(T, INTERVAL 3 DAY)"),
        ("TIMESTAMP_MILLIS(i2 * 1000)", "TIMESTAMP_SECONDS(i2)"),
        ("TIMESTAMP_MICROS(i1 * 1000000)", "TIMESTAMP_SECONDS(i1)"),
    ],
}
for _kind, _forms in FORMS.items():
    _forms += [
        form.replace("X", _kind.upper())
        if isinstance(form, str)
        else tuple(f.replace("X", _kind.upper()) for f in form)
        for form in (
            *(
                "IF(B, X, X)",
                "COALESCE(X, NULL, X)",
                "IFNULL(X, X)",
                "NULLIF(X, X)",
                "CASE WHEN B THEN X WHEN B THEN X END",
            ),
            "CASE I WHEN 1 THEN X ELSE X END",
            *(
                (f"{name}(X, X)", f"IF(@1 IS NULL OR @2 IS NULL, NULL, {name}(@1, @2))")
                for name in ("GREATEST", "LEAST")
            ),
        )
    ]
LITERALS = {
    "i": ["0", "1", "3"],
    "f": ["f1", "(5e-1 + f2)"],
    "s": ["'a'", "'b c'"],
    "b": ["TRUE", "FALSE"],
    "t": ["t1"],
}
SLOT = re.compile(r"(?<![\w'<])[IFSBT](?![\w'])")


def expression(draw, kind, depth, form=None):
    """The expression for us, and the one for DuckDB."""
    if depth == 0:
        leaf = draw.choice([f"{kind}1", f"{kind}2", f"{kind}1", draw.choice(LITERALS[kind])])
        return leaf, f"CAST({leaf} AS INT64)" if kind == "i" else leaf
    form = form or draw.choice(FORMS[kind])
    ours, theirs = (form, None) if isinstance(form, str) else form
    parts = [expression(draw, slot.lower(), draw.randrange(depth)) for slot in SLOT.findall(ours)]
    filled = [
        SLOT.sub("{}", ours.replace("{", "{{").replace("}", "}}")).format(*(p[side] for p in parts)) for side in (0, 1)
    ]
    return filled[0], re.sub(r"@(\d)", lambda found: parts[int(found[1]) - 1][1], theirs) if theirs else filled[1]


def table(draw, rows=60):
    values = {
        "i": lambda: draw.randint(-4, 12),
        "f": lambda: draw.randint(-20, 40) / 8,
        "s": lambda: draw.choice(["a", "ab", "a%", " b c ", "Ünï b", "12", "-3", "2.5", "a.b-", "日本b", "A_"]),
        "b": lambda: draw.random() < 0.5,
        "t": lambda: draw.choice([1_600_000_000, 1_615_690_000, 1_640_990_000, -86_400]) + draw.randrange(90_000),
    }
    columns = {f"{kind}{n}": [values[kind]() for _ in range(rows)] for kind in TYPES for n in (1, 2)}
    columns["l"] = [[1] * draw.randint(1, 3) for _ in range(rows)]
    return {
        name: cells[:1] + [None if draw.random() < 0.15 else cell for cell in cells[1:]]
        for name, cells in columns.items()
    }


def duckdb_values(sql, data):
    arrays = {
        name: pa.array(cells, pa.timestamp("s", "UTC") if name[0] == "t" else None) for name, cells in data.items()
    }
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    connection.register("given", pa.table(arrays))
    connection.execute("SET TimeZone = 'UTC'")
    query = sqlglot.transpile(f"SELECT {', '.join(sql)} FROM given", read="bigquery", write="duckdb")[0]
    for column in connection.execute(query).to_arrow_table().columns:
        column = column.cast(pa.timestamp("s", "UTC")).cast(pa.int64()) if pa.types.is_temporal(column.type) else column
        yield [value.encode() or None if isinstance(value, str) else value for value in column.to_pylist()]


@pytest.mark.parametrize("seed", slow_except(range(3), [0]))
@pytest.mark.parametrize("kind", slow_except(TYPES, ["f"]))
def test_every_form_within_random_expressions(kind, seed):
    draw = random.Random(f"{kind}{seed}")
    data = table(draw)
    pairs = [expression(draw, kind, 1 + seed, form) for form in FORMS[kind]]
    pairs = [pair for pair in pairs if re.search(r"\b([ifsbt][12]|l)\b", pair[0])]
    ours = computed([sql for sql, _ in pairs], data, types={"t1": "timestamp", "t2": "timestamp"})
    for (sql, _), found, expected in zip(pairs, ours, duckdb_values([sql for _, sql in pairs], data), strict=True):
        if kind == "f":
            np.testing.assert_allclose(np.array(found, float), np.array(expected, float), 1e-6, 1e-9, err_msg=sql)
        else:
            assert found == expected, sql


def test_times_to_the_microsecond():
    micros = [1_735_725_600_900_001, -1, 253_402_300_799_999_999, -11_676_096_000_123_000, 1_000, 0]
    moments = [datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=count) for count in micros]
    expected = {
        "UNIX_MICROS(t)": micros,
        "UNIX_MILLIS(t)": [count // 1000 for count in micros],
        "UNIX_SECONDS(t)": [count // 10**6 for count in micros],
        "EXTRACT(YEAR FROM t)": [moment.year for moment in moments],
        "EXTRACT(MILLISECOND FROM t)": [moment.microsecond // 1000 for moment in moments],
        "UNIX_MICROS(TIMESTAMP_TRUNC(t, MILLISECOND))": [count // 1000 * 1000 for count in micros],
        "UNIX_MICROS(TIMESTAMP_TRUNC(t, SECOND))": [count // 10**6 * 10**6 for count in micros],
        "TIMESTAMP_DIFF(t, '1970-01-01 00:00:00.0005', MILLISECOND)": [int((n - 500) / Fraction(1000)) for n in micros],
        "UNIX_MICROS(TIMESTAMP_ADD(t, INTERVAL 1 MILLISECOND))": [n + 1000 if n < 2e17 else None for n in micros],
        "UNIX_MICROS(TIMESTAMP_SUB(t, INTERVAL -n MICROSECOND))": [2 * n if n < 2e17 else None for n in micros],
        "CAST(CAST(t AS STRING) AS TIMESTAMP) = TIMESTAMP_MICROS(n)": [1] * 6,
        "SUBSTR(CAST(t AS STRING), 18)": [
            b"00.900001+00",
            b"59.999999+00",
            b"59.999999+00",
            b"59.877+00",
            b"00.001+00",
            b"00+00",
        ],
        "TIMESTAMP_SECONDS(n) IS NULL": [1, 0, 1, 1, 0, 0],
    }
    found = computed(["t", *expected], {"n": micros}, columns={"t": "TIMESTAMP_MICROS(n)"})
    assert dict(zip(expected, found[1:], strict=True)) == expected
    assert found[0] == expected["UNIX_SECONDS(t)"]  # as a feature, a time is whole seconds


def test_in_unnest():
    data = {"x": [1, 1, 1, None, None, 2], "l": [[1, 2], [2, None, 3], None, [1], None, [None, 2]]}
    assert computed(["x IN UNNEST(l)", "x + 0.0 NOT IN UNNEST(l)", "x IN UNNEST([2, 3])", "ARRAY_LENGTH(l)"], data) == [
        [1, None, 0, None, 0, 1],
        [0, None, 1, None, 1, 0],
        [0, 0, 0, None, None, 1],
        [2, 3, None, 1, None, 2],
    ]
    assert computed(["x IN UNNEST(v)"], {"x": ["b", "b", "b"], "v": [["a", "b"], ["a", "c"], None]}) == [[1, 0, 0]]


def test_the_forms_cover_every_function():
    forms = [form if isinstance(form, str) else form[0] for forms in FORMS.values() for form in forms]
    forms += ["l[0]"]  # which only the reference engine's table has, as DuckDB counts from 1
    assert {type(node) for form in forms for node in sqlglot.parse_one(form, read="bigquery").walk()} >= set(FUNCTIONS)


@pytest.mark.parametrize(
    "zone", ["America/New_York", "Australia/Lord_Howe", "America/Sao_Paulo", "Asia/Kathmandu", "UTC"]
)
def test_time_zones_follow_zoneinfo_across_their_changes(zone):
    info = zoneinfo.ZoneInfo(zone)
    years = [
        int(datetime.datetime(year, 1, 1, tzinfo=datetime.UTC).timestamp()) for year in (1883, 1985, 2018, 2050, 2733)
    ]
    halves = np.concatenate([np.arange(year, year + 366 * 86_400, 1800) for year in years])
    offsets = [datetime.datetime.fromtimestamp(int(second), info).utcoffset() for second in halves]
    changes = halves[1:][np.diff(offsets).astype(bool)]
    seconds = [int(s) for s in np.add.outer([*changes, *halves[::2000]], [-86_400, -1801, -1, 0, 1799, 3600]).ravel()]
    local = [datetime.datetime.fromtimestamp(second, info) for second in seconds]
    sql = [
        f"EXTRACT({part} FROM t AT TIME ZONE '{zone}')" for part in ("HOUR", "MINUTE", "DAY", "WEEK", "WEEK(MONDAY)")
    ]
    assert computed([*sql, f"TIMESTAMP_TRUNC(t, DAY, '{zone}')"], {"t": seconds}, types={"t": "timestamp"}) == [
        *([int(moment.strftime(code)) for moment in local] for code in ("%H", "%M", "%d", "%U", "%W")),
        [moment.replace(hour=0, minute=0, second=0, fold=0).timestamp() for moment in local],
    ]
