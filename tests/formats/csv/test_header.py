"""The first row is the header wherever pandas and DuckDB agree that it is."""

import duckdb
import pandas as pd
import pytest

from reading_support import read, save
from tftflow.columns import limits
from tftflow.errors import TftflowError

WITHOUT_INDEX = "carat,cut\n0,1.12,Fair\n1,0.5,Good\n2,0.7,Fair\n"


@pytest.mark.parametrize(
    "text",
    [
        "side,0-1,1-2,2-3,3+\nN,0.5,1.6,0.9,0.1\nE,0.6,1.8,1.3,0.2\n",
        "land,01.01.2024,02.01.2024\nno,5,6\nse,7,8\n",
        "land,lat,1/22/20,1/23/20\nno,60.5,0,1\nse,59.5,2,3\n",
        "id,name,2024\n1,a,5\n2,b,7\n",
        "id,10,25,50\n7,3,2,1\n9,6,5,8\n",
        "name,score,1\nbob,2.5,4\ncy,4.5,5\n",
        "name,red,code\nbob,red,y\ncy,blue,z\n",
        "red\nblue\nred\n",
        "tea,milk\ntea,\n,milk\n",
        "full name\nAnn Lee\nBob Ray\n",
        "room name\nHall 1\nHall 2\n",
        "name:age\nann:31\nbob:45\n",
        "sent at\n2024-01-31 10:00\n2024-02-01 11:30\n",
    ],
)
def test_a_header_that_pandas_and_duckdb_agree_on(tmp_path, text):
    path = save(tmp_path / "a.csv", text)
    frame, result = pd.read_csv(path), read(path)
    assert list(result.types) == list(frame) == duckdb.read_csv(str(path)).columns
    assert len(result.rows) == len(frame) == 2


@pytest.mark.parametrize(
    "text",
    [
        "land,2019,2020\nno,5.5,6\nse,7,8\n",
        "land,2020,2010\nno,4100,5200\nse,7000,8000\n",
        "land,2020\nno,5\nse,7\n",
        "0,1,2\n0.5,0.25,1.5\n7.5,2.5,1.5\n",
        ",text\n5,foo\n2,bar\n",
    ],
)
def test_years_and_the_names_of_pandas_are_a_header(tmp_path, text):
    result = read(save(tmp_path / "a.csv", text))
    assert len(result.rows) == 2 and list(result.types)[-1] == text.splitlines()[0].split(",")[-1]


@pytest.mark.parametrize(
    "text",
    [
        "ann,\nbob,2.5\ncy,4.5\ndee,1.5\n",
        "ann,NA\nbob,2.5\ncy,4.5\n",
        "ann,1950\nbob,3200\ncy,870\n",
        "0,1\n1,0\n1,1\n",
        "0,1,2\n1,1,0\n0,3,1\n",
        "sample,400,402,404\na,0.5,0.25,0.75\nb,0.1,0.7,0.2\n",
    ],
)
def test_a_first_row_with_two_readings_is_refused(tmp_path, text):
    path, lines = save(tmp_path / "a.csv", text), text.splitlines()
    with pytest.raises(TftflowError, match=f"'{lines[0]}', could be .* input.csv.header to true .* or to false"):
        read(path)
    assert [len(read(path, csv={"header": given}).rows) for given in (True, False)] == [len(lines) - 1, len(lines)]


@pytest.mark.parametrize("block_bytes", [9, 1 << 20])
@pytest.mark.parametrize("text", [WITHOUT_INDEX, '"mpg","cyl"\n"Mazda RX4",21.5,6\n"Valiant",18.1,\n"Volvo",21.4,4\n'])
def test_a_header_without_a_cell_for_the_row_names(tmp_path, text, block_bytes):
    path = save(tmp_path / "a.csv", text)
    result = read(path, block_bytes=block_bytes)
    rows = pd.DataFrame(result.rows).map(lambda cell: cell.decode() if isinstance(cell, bytes) else cell)
    pd.testing.assert_frame_equal(rows, pd.read_csv(path).reset_index(names="column_1"), check_dtype=False)
    assert result.source.row_numbers == "column_1" and result.said("one cell more than the header")


def test_later_files_may_have_row_names_if_the_first_has(tmp_path, monkeypatch):
    fitted = read(save(tmp_path / "a.csv", WITHOUT_INDEX)).source.read_spec
    later = save(tmp_path / "b.csv", "carat,cut\n7,2.5,\n")
    expected = {"column_1": 7, "carat": 2.5, "cut": None}
    assert read(later, inherited=fitted).rows == [expected]
    assert read(tmp_path).rows[-1] == expected
    monkeypatch.setattr(limits, "SAMPLE_FILES", 1)
    assert read(tmp_path, unused=["column_1"]).rows[-1] == expected


def test_extra_cells_are_bad_rows_if_the_first_file_has_no_row_names(tmp_path):
    fitted = read(save(tmp_path / "a.csv", "n,m\n1,2\n3,4\n5,6\n7,8\n")).source.read_spec
    later = save(tmp_path / "b.csv", "n,m\n1,2,3\n4,5,6\n")
    assert [row.line for row in read(tmp_path).bad] == [2, 3]
    with pytest.raises(TftflowError, match="it has 3 cells, and there are 2 columns"):
        read(later, inherited=fitted)
