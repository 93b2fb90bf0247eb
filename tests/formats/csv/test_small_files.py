"""Small files are parsed together, and must give what each gives alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jobs import error_of, finished, job
from tftflow.columns import limits
from tftflow.formats.csv import small_files

pytestmark = [pytest.mark.job, pytest.mark.usefixtures("own_folder")]

HEADER = "id,price,day,shop,y\n"
ODD = {
    "own spelling": HEADER + '900,"1.234,5",2024-01-02,a,1\n901,"2,5",2024-01-02,a,0\n',
    "own order": "y,shop,day,price,id\n1,a,2024-01-02,7.5,902\n",
    "padded": HEADER + "903, 1.5, 2024-01-02, a, 1\n904, 2.5, 2024-01-02, b, 0\n",
    "blank lines": HEADER + "\n\n905,1.5,2024-01-02,a,1\r\n,,,,\r\n906,1.5,2024-01-02,a,1",
    "bad cells": HEADER + "907,1.5,2024-01-02,a,1\n908,oops,2024-01-02,a,1\n909,1,2\n",
    "no label": HEADER + '910,1.5,2024-01-02,"two\nlines",1\n911,1.5,2024-01-02,a,\n',
    "open quote": HEADER + '912,1.5,2024-01-02,"a,1\n',
    "closing quote": HEADER + '913,1.5,2024-01-02,a",1\n',
    "totals": HEADER + "1,1.5,2024-01-02,a,1\n2,2.5,2024-01-02,a,1\n4,3,2024-01-02,a,0\n,7,,Total,2\n",
    "only a header": HEADER,
}


@pytest.fixture
def flag(monkeypatch):
    """Of a job whose sample has seen only ordinary files."""
    monkeypatch.setattr(limits, "SAMPLE_FILES", 2)
    draw = np.random.default_rng(0)
    Path("days").mkdir()
    for number in range(60):
        rows = (
            f"{number * 9 + row},{draw.random():.2f},2024-01-{row + 1:02},é{row % 3},{row % 2}\n" for row in range(6)
        )
        Path(f"days/{number:02}.csv").write_text(HEADER + "".join(rows))
    config = {"label_columns": ["y"], "keep": ["id", "price", "day", "shop"], "output": {"shuffle": True}}
    return job("", input={"files": "days", "max_bad_rows": 9}, splits={"ratios": {"train": 3, "eval": 1}}, **config)


def test_together_they_give_what_they_give_alone(flag, monkeypatch):
    for number, content in enumerate(ODD.values()):
        Path(f"days/{5 + number // 2 * 9:02}-{number}.csv").write_bytes(content.encode())
    sizes, parse = [], small_files.SmallFiles._parsed

    def counting(self, parser, files):
        sizes.append(len(files) if (found := parse(self, parser, files)) else 0)
        return found

    monkeypatch.setattr(small_files.SmallFiles, "_parsed", counting)
    together = finished(flag, output="together")
    monkeypatch.setattr(small_files, "_MOST_BYTES", 0)
    alone = finished(flag, output="alone")
    assert max(sizes) > 4 and alone.manifest.rows.rejected == 4
    for part in ("rows", "rejected_sample", "warnings"):
        assert getattr(together.manifest, part) == getattr(alone.manifest, part)
    for split in alone.splits:
        pd.testing.assert_frame_equal(together.to_pandas(split), alone.to_pandas(split))


def test_a_last_row_of_sums_is_refused_among_them_too(flag, capsys):
    Path("days/30-0.csv").write_text(HEADER + "10,1.5,,a,1\n20,2.5,,a,1\n40,3,,b,0\n70,7,,,2\n")
    assert "30-0.csv, line 5 could be a total" in error_of(capsys, flag)
