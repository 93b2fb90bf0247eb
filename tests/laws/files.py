"""Writes a case's rows and tables as CSV files, with a folder for each day."""

import csv
from datetime import timedelta

from laws.generator import START, TODAY


def date_of(day):
    return (START + timedelta(days=day)).date().isoformat()


def write_case(case, folder):
    for day, rows in enumerate(case.days):
        if day == TODAY and case.has("unlabelled day"):
            write_day(case, folder / "unlabelled" / date_of(day), rows, labelled=False)
        write_day(case, folder / "days" / date_of(day), case.labelled_rows(day))
    write_table(folder / "rates" / "all.csv", case.rates)
    write_table(folder / "shops.csv", case.shops)


def write_day(case, folder, rows, *, labelled=True):
    """A day is two files, so that a config can split by file."""
    left_out = {"fault", "returned", "refund"}
    if labelled:
        left_out.remove(case.label_source)
    columns = [name for name in rows[0] if name not in left_out]
    for name, part in [("a.csv", "train"), ("b.csv", "eval")]:
        lines = [_cells(case, row, columns) for row in rows if row["part"] == part]
        _write(folder / name, [columns, *lines])


def write_table(path, rows):
    _write(path, [list(rows[0]), *(row.values() for row in rows)])


def _cells(case, row, columns):
    if row["fault"] == "too few cells":
        return [row[name] for name in columns[:4]]
    spoilt_cells = {
        None: {},
        "word for amount": {"amount": "plenty"},
        "word for quantity": {"quantity": "several"},
        "no label": {case.label_source: None},
    }
    cells = row | spoilt_cells[row["fault"]]
    return [cells[name] for name in columns]


def _write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(lines)
