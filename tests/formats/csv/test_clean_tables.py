"""Clean random tables of many shapes are read as pandas reads them. None is refused, and none loses a row."""

import csv
import datetime
import random

import pandas as pd
import pytest

from reading_support import read
from tables import held

TOTALS = ("Total", "Sum")
NAMES = ("id", "name", "total", "sum", "Average", "n", "price", "day", "full name", "x1", "Good", "0-9", "2nd", "größe")


def draw_day(draw, row):
    return datetime.date(2020, 1, 1) + datetime.timedelta(draw.randrange(2000))


# Each kind of column draws the value for a row's number.
NUMBERS = {
    "small counts": lambda draw, row: draw.choice([0, 0, 0, 1, 1, 2, 3]),
    "flags": lambda draw, row: draw.randrange(2),
    "amounts": lambda draw, row: draw.randrange(-50, 900),
    "prices": lambda draw, row: draw.randrange(1, 400) / 4,
    "doublings": lambda draw, row: 2 ** max(0, row % 20 - 1),  # each is the sum of those above
    "row numbers": lambda draw, row: row + 1,
}
TEXTS = {
    "ratings": lambda draw, row: draw.choice(["Good", "Poor", "Average", "Mean", *TOTALS]),
    "people": lambda draw, row: draw.choice(["Ann Lee", "Bob Ray", "Lee, Ann", "O'Neil", 'Al "Red" Fox', "Zoë"]),
    "places": lambda draw, row: draw.choice(["Hall 1", "Hall 2", "Gate 12", "Pier 39"]),
    "codes": lambda draw, row: f"{draw.choice('ABC')}{row}",
}
KINDS = NUMBERS | TEXTS | {"years": lambda draw, row: draw.randrange(1990, 2030), "days": draw_day}


def draw_table(draw):
    width, length = draw.randint(1, 8), draw.choice([draw.randint(1, 6), draw.randint(1, 30)])
    if width > 1 and draw.random() < 0.15:
        first_year, step = draw.randrange(1950, 2020), draw.choice([1, 1, 5, -1])
        header = ["place", *(str(first_year + step * column) for column in range(width - 1))]
        kinds = [draw.choice(list(TEXTS)), *[draw.choice(list(NUMBERS))] * (width - 1)]
    else:
        header, kinds = draw.sample(NAMES[:11], 1), draw.choices(list(KINDS), k=width)
        header += draw.sample([name for name in NAMES if name not in header], width - 1)
    gaps, repeats = draw.choice([0, 0, 0.1, 0.3]), draw.choice([0, 0, 0.3])
    rows = []
    for number in range(length):
        if rows and draw.random() < repeats:
            rows.append(draw.choice(rows))
        else:
            rows.append([None if draw.random() < gaps else KINDS[kind](draw, number) for kind in kinds])
    return header, rows


def is_clean(header, rows):
    """Leaves out what the docs say is no plain table: padding, and a last row that a person could take for a total."""
    if any(all(cell is None for cell in row) for row in rows):
        return False
    for index in range(max(1, len(rows) - 3), len(rows)):
        columns = [(cell, [row[place] for row in rows[:index]]) for place, cell in enumerate(rows[index])]
        numbers = [(cell, [n or 0 for n in above]) for cell, above in columns if isinstance(cell, int | float)]
        are_sums = bool(numbers) and all(cell == sum(above) for cell, above in numbers)
        stands_out = index == len(rows) - 1 and any(abs(cell) > max(map(abs, above)) for cell, above in numbers)
        if any(cell in TOTALS and cell not in above for cell, above in columns) and (are_sums or stands_out):
            return False
        if are_sums and max(numbers)[0] >= 20 and None in rows[index]:
            return False
    return True


def check_table(seed, path):
    draw = random.Random(seed)
    header, rows = draw_table(draw)
    while not is_clean(header, rows):
        header, rows = draw_table(draw)
    delimiter = draw.choice(",,,;\t") if len(header) > 1 else ","
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *rows])
    frame, result = pd.read_csv(path, sep=delimiter), read(path)
    assert (list(result.types), len(result.rows), result.bad) == (list(frame), len(frame), [])
    assert [list(row.values()) for row in result.rows] == [list(map(held, row)) for row in rows]


@pytest.mark.parametrize("seeds", [range(150), pytest.param(range(150, 900), marks=pytest.mark.slow)], ids=str)
def test_clean_tables_are_read_whole(tmp_path, seeds):
    for seed in seeds:
        path = tmp_path / f"{seed}.csv"
        try:
            check_table(seed, path)
        except Exception as error:
            error.add_note(path.read_text(encoding="utf-8"))
            raise
