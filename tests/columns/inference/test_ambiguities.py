"""Text that spreadsheets and people write gives the right values or is refused. An ordinary file needs no setting."""

import csv
import datetime
import io
import unicodedata

import pytest

from reading_support import read, save
from tftflow.columns import limits
from tftflow.errors import TftflowError
from tftflow.output.earlier_releases import stored_read_spec

MEASURES = [str(1.5 * number) for number in range(1, 29)]


@pytest.fixture
def cells(tmp_path):
    def read_cells(values, delimiter=",", **given):
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("id", "x"), *enumerate(values)])
        return read(save(tmp_path / "a.csv", text.getvalue()), **given)

    return read_cells


def seconds(*day):
    return int(datetime.datetime(*day, tzinfo=datetime.UTC).timestamp())


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (["$5.00", "$1,200.50", "$7.25"], [5, 1200.5, 7.25]),
        (["12%", "7.5%", "50 %", "-1.1%", "0", "(2%)"], [0.12, 0.075, 0.5, -0.011, 0, -0.02]),
        (["(5.00)", "7.25", "(1.50)"], [-5, 7.25, -1.5]),
        (["5.00-", "7.25", "1,200.50-"], [-5, 7.25, -1200.5]),
        (["-$5", "$-6", "($7)", " $ (8) ", " $ -   ", "9", "NA"], [-5, -6, -7, -8, 0, 9, None]),
        (["1.200,50 €", "7,25\xa0€", "-3,00 €"], [1200.5, 7.25, -3]),
        (["R$ 5,50", "R$ 12,25"], [5.5, 12.25]),
        (["CHF 1'200.50", "CHF 3.25"], [1200.5, 3.25]),
        (["5.5 kg", "70kg", "8"], [5.5, 70, 8]),
        (["20 °C", "-3 °C"], [20, -3]),
        (["1,200", "4,150", "7"], [1200, 4150, 7]),
        (["245,900", "312,500"], [245900, 312500]),
        (["1,5", "2,05"], [1.5, 2.05]),
        (["1,5", "-2,5"], [1.5, -2.5]),
        (["1/31/24", "12/25/99"], [seconds(2024, 1, 31), seconds(1999, 12, 25)]),
    ],
)
def test_numbers_as_they_are_shown(cells, text, values):
    result = cells(text)
    assert (result.column("x"), result.bad) == (pytest.approx(values), [])


@pytest.mark.parametrize(
    ("text", "named", "settled", "first"),
    [
        (["$5.00", "€7.25", "$1.00"], "mixes currencies.*input.types", {"types": {"x": "string"}}, b"$5.00"),
        (["12%", "15", "7.5%"], "mixes units.*input.types", {"types": {"x": "string"}}, b"12%"),
        (["1.5 kg", "700 g", "2 kg"], "mixes units", {"types": {"x": "string"}}, b"1.5 kg"),
        ([*MEASURES, "unknown", "unknown"], "null_values.*types", {"csv": {"null_values": "unknown"}}, 1.5),
        (["1.5", *["(void)"] * 9], "null_values.*types", {"csv": {"null_values": "(void)"}}, 1.5),
        ([*"12345" * 9, *["unknown"] * 9], "null_values", {"types": {"x": "string"}}, b"1"),
        (["1970-01-02", "2024-01-31", "never"], "null_values", {"csv": {"null_values": "never"}}, 86400),
        (
            ["2024-01-31 10:00 PST", "2024-02-01 10:00 PST"],
            "timestamp_formats",
            {"types": {"x": "string"}},
            b"2024-01-31 10:00 PST",
        ),
        (["１２", "３４", "５６"], "no one format", {"types": {"x": "string"}}, "１２".encode()),
        (["m", "5.5", "6.5"], "header_rows", {"csv": {"header_rows": 2}}, 5.5),
        (["6/17/47", "3/25/85"], "in 1947 or in 2047.*first_year", {"csv": {"first_year": 1930}}, seconds(1947, 6, 17)),
        (["17-Jun-62", "25-Mar-85"], "first_year", {"csv": {"first_year": 1969}}, seconds(2062, 6, 17)),
        (["1,2", "4,15", "7,8"], "decimal.*multivalent_columns", {"csv": {"decimal": ","}}, 1.2),
        (
            ["101,205", "330,412,518"],
            "multivalent_columns",
            {"csv": {"multivalent_columns": "x", "secondary_delimiter": ","}},
            [101, 205],
        ),
    ],
)
def test_two_readings_are_refused_with_the_setting_that_settles_them(cells, text, named, settled, first):
    with pytest.raises(TftflowError, match=f"a.csv: column 'x' .*{named}"):
        cells(text)
    assert cells(text, **settled).column("x")[0] == pytest.approx(first)
    assert len(cells(text, unused=["x"]).rows) == len(text)


@pytest.mark.parametrize(
    "text",
    [
        ["0", "1", "2", "3+"],
        [*map(str, range(1, 23)), "X", "Y"],
        ["2", "4", "more"] * 5,
        ["1.0", "1.1", "2.0", "2.0.1"],
        ["20s", "30s", "40s"],
        ["512MB", "1GB", "2GB"],
        ["(212)", "(415)"],
        ["1-", "2+", "2", "2-"],
        ["36 months", "60 months"],
        ["4G", "5G"],
        ["02139", "10001", "unknown"],
        ["true", "false", "maybe"],
        [*MEASURES, *(f"PC {number}x" for number in range(9))],
        ["a", "b", "1"],
        ["M"] * 9 + ["m"],
        ["Café", "Mu\u0308nchen"],
    ],
)
def test_ordinary_text_stays_text(cells, text):
    result = cells(text)
    assert result.column("x") == [cell.encode() for cell in text] and not result.source.warnings


@pytest.mark.parametrize(
    ("usual", "other", "named"),
    [
        ("Blue-white", "Blue-White", "'Blue-white' and 'Blue-White'"),
        ("Kia Soul", "KIA Soul", "'Kia Soul' and 'KIA Soul'"),
        (">50K", ">50K.", "'>50K' and '>50K.'"),
        ("Café", "Cafe\u0301", r"'Caf\xe9' and 'Cafe\u0301'"),
        ("New York", "New\xa0York", r"'New York' and 'New\xa0York'"),
    ],
)
def test_two_spellings_are_read_as_they_are_with_a_warning(cells, usual, other, named):
    text = [usual] * 9 + ["Red", other]
    result = cells(text)
    assert result.column("x") == [cell.encode() for cell in text]
    assert [named in warning for warning in result.source.warnings] == [True]
    assert not cells(text, unused=["x"]).source.warnings


def test_new_data_in_another_unit_is_bad(cells):
    fitted = cells(["$5.00", "$7.25"]).source.read_spec
    assert cells(["6.50", "$8"], inherited=fitted).column("x") == [6.5, 8]
    assert [row.reason for row in cells(["€6.50"], inherited=fitted).bad] == [
        "'€6.50' is not a number within float32 (thousands separators, in $)"
    ]


def test_new_data_in_another_unicode_form_is_refused(cells):
    fitted = cells(["Café", "Köln"]).source.read_spec
    with pytest.raises(TftflowError, match=r"NFD.*Save the file as NFC"):
        cells([unicodedata.normalize("NFD", "Café")], inherited=fitted)


def test_a_birthday_beyond_the_sample_is_a_bad_row(cells, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 400)
    [row] = cells(["1/31/24"] * 200 + ["6/17/62"] + ["1/31/24"] * 200).bad
    assert "input.csv.first_year" in row.reason


def test_the_first_year_is_inherited_and_an_older_fit_keeps_its_own(cells):
    fitted = cells(["6/17/47"], csv={"first_year": 1930}).source.read_spec
    assert cells(["1/30/62"], inherited=fitted).column("x") == [seconds(1962, 1, 30)]
    stored = cells(["1/31/24"]).source.read_spec.to_json()
    del stored["exact"]
    assert cells(["1/30/62"], inherited=stored_read_spec(stored)).column("x") == [seconds(2062, 1, 30)]


def test_serial_dates_are_not_taken_for_seconds(cells):
    with pytest.raises(TftflowError, match="serial dates"):
        cells(["45322", "45323"], types={"x": "timestamp"})
    assert cells(["45322"], types={"x": "timestamp"}, csv={"timestamp_formats": "%s"}).column("x") == [45322]
