"""Events with ties, gaps, late knowledge and a hot key; and their windows by a plain loop."""

import math
import random
import statistics

START = 1_700_000_000
SPANS = {None: None, "30s": 30, "2m": 120, "1h": 3600}
WINDOWS = [
    *(("amount", "2m", None, name) for name in ("count", "sum", "mean", "min", "max", "std", "distinct", "last", None)),
    *(("amount", None, 3, name) for name in ("sum", "std", "distinct", None)),
    *(("shop", "30s", 2, name) for name in ("count", "last", None)),
    *(("shop", "1h", None, "distinct"), ("shop", None, 3, None), ("n", "1h", None, "max"), ("n", "30s", 5, None)),
    *(("at", None, 1, "age"), ("at", "30s", None, "age"), ("n", "1h", None, "sum")),
]


def draw_events(seed, count, fractions):
    draw = random.Random(seed)

    def maybe(value):
        return None if draw.random() < 0.12 else value

    events = []
    for number in range(count):
        at = START + draw.randrange(count // 2) * 7 + draw.choice([0, 0, 0.25, 0.75]) * fractions
        events.append(
            {
                "id": number,
                "line": f"line {number * 37 % count}",  # which orders ties in no way that the input does
                "card": maybe(draw.choice(["hot"] * 6 + [*"abcdef"])),
                "at": at if draw.random() < 0.97 else None,
                "known": maybe(at + draw.choice([0, 0, 1, 7, 14, 100, 10**8])),
                "amount": maybe(draw.choice([round(draw.uniform(-50, 900), 2)] * 20 + [0.0, 19.99, 19.99, 1e17])),
                "shop": maybe(draw.choice(["a", "ab", "B", "é", "zz"])),
                "n": maybe(draw.choice([-3, 0, 5, 2**60 + number])),
            }
        )
    return events


def feature_name(window):
    return "_".join(map(str, window))


def by_loop(row, events, window, known_at=False, includes_ties=False):
    """None is missing."""
    column, within, last, statistic = window

    def is_before(time):
        return time is not None and (time <= row["at"] if includes_ties else time < row["at"])

    def order(event):
        return event["at"], event["known"] if known_at else 0, event["line"]

    seen = [] if None in (row["card"], row["at"]) else [one for one in events if one["card"] == row["card"]]
    seen = [one for one in seen if is_before(one["at"]) and (not known_at or is_before(one["known"]))]
    seen = sorted((one for one in seen if within is None or one["at"] >= row["at"] - SPANS[within]), key=order)
    listed = [one[column] for one in seen[-(last or len(seen)) :]]
    values = [value for value in listed if value is not None]
    if statistic in (None, "count", "sum", "distinct"):
        return {None: lambda _: listed, "count": len, "sum": math.fsum, "distinct": lambda own: len(set(own))}[
            statistic
        ](values)
    if len(values) < 1 + (statistic == "std"):
        return None
    if statistic == "age":
        return row["at"] - max(values)
    return {"mean": statistics.fmean, "min": min, "max": max, "std": statistics.stdev, "last": lambda own: own[-1]}[
        statistic
    ](values)
