"""A spreadsheet's last row of totals is left out, one that comes close is refused, and every other row is data."""

import gzip

import numpy as np
import pytest

from reading_support import read, save
from support import manifest_of, run_job
from tftflow.columns import limits
from tftflow.errors import JobFailure, TftflowError

SHOPS = "shop,sales\nnorth,10\nsouth,20\nwest,35\n"


@pytest.mark.parametrize(
    "text",
    [
        SHOPS + "Total,65\n",
        SHOPS + "Grand Total:,65\n",
        SHOPS + "Total all shops,65\n\n",
        "id,sales,share\n1,$10.50,20%\n2,$20.25,30%\n4,$35.00,50%\nTOTAL,$65.75,100%\n",
        "day;sales;price\n31.01.2024;1.000,5;2\n01.02.2024;20;4\n02.02.2024;35;9\nSumme;1.055,5;\n",
        "day,shop,sales,returns\n2024-01-31,a,1,0\n2024-01-31,b,2,0\n2024-01-31,c,4,0\n2024-01-31,Total,7,0\n",
    ],
)
def test_a_row_that_is_called_a_total_and_adds_up_is_left_out(tmp_path, text):
    result = read(save(tmp_path / "a.csv", text))
    assert (len(result.rows), result.bad, result.filtered) == (3, [], 1)
    assert list(result.types.values()).count("string") == text.count("shop,")


@pytest.mark.parametrize(
    "text",
    [
        SHOPS + ",65\n",
        SHOPS + "Total,900\n",
        SHOPS + "Total,60\n",
        "shop,sales,price\nnorth,10,2\nsouth,20,4\nwest,35,9\nTotal,65,5\n",
        "shop,sales,price\nnorth,10,2\nsouth,20,4\nTotal,30,3\n",
        "shop,sales\nnorth,1\nsouth,2\nTotal,3\n",
        "shop,sales\nnorth,10\nTotal,10\n",
        SHOPS + "Subtotal,65\neast,3\nisles,4\nSubtotal,7\nGrand Total,72\n",
    ],
)
def test_a_last_row_that_comes_close_is_refused(tmp_path, text):
    path, lines = save(tmp_path / "a.csv", text), text.count("\n")
    with pytest.raises(TftflowError, match=rf"line {lines} could be a total or a row of data.* input.csv.total_row"):
        read(path)
    assert [len(read(path, csv={"total_row": given}).rows) for given in (True, False)] == [lines - 2, lines - 1]


def test_a_total_does_not_add_a_marker_for_missing(tmp_path):
    result = read(save(tmp_path / "a.csv", SHOPS + "east,-999\nTotal,65\n"), csv={"null_values": ["-999"]})
    assert (result.column("sales"), result.filtered) == ([10, 20, 35, None], 1)


def test_a_total_above_the_last_row_is_refused(tmp_path):
    path = save(tmp_path / "a.csv", SHOPS + "Total,65\nAverage,21.67\n")
    with pytest.raises(TftflowError, match=r"line 5 .* is not the last row"):
        read(path)
    assert len(read(path, csv={"total_row": False}).rows) == 5


@pytest.mark.parametrize(
    "text",
    [
        "rating,score\nGood,3\nPoor,1\nAverage,2\n",
        "rating,n\nGood,10\nFair,30\nPoor,20\nAverage,20\n",
        SHOPS + "east,65\n",
        "n\n10\n20\n35\n65\n",
        "a,b\n10,1\n20,2\n35,4\n65,7\n",
        "a,b\n10,10\n20,20\n35,35\n,65\n",
        "shop,n\na,1\nb,2\nc,4\n,7\n",
        "shop,n\na,10\n,20\nc,40\n,70\n",
        "brand,n\nTotal,10\nBP,20\nShell,35\nTotal,65\n",
        "id,brand,price\n1,Shell,1.5\n2,BP,1.7\n3,Total,1.6\n",
        "brand,price\nBP,1.5\nEsso,1.6\nShell,1.6\nTotal,1.7\n",
        "shop,n\na,1\nb,2\nTotal Wine,3\n",
        "rank,film,gross\n1,Alien,10\n2,Brazil,9\n3,Dune,30\n4,Total Recall,260\n",
        "shop,sales\na,1\nb,2\nNorth Total,3\nc,5\nd,9\n",
    ],
)
def test_every_other_row_is_data(tmp_path, text):
    result = read(save(tmp_path / "a.csv", text))
    assert (len(result.rows), result.filtered) == (text.count("\n") - 1, 0)


def test_a_year_of_small_counts_is_read_whole(tmp_path):
    counts = np.random.default_rng(0).poisson(0.5, (365, 10))
    counts[200] = [1, 0, 0, 1, 0, 2, 0, 0, 0, 4]
    for day, values in enumerate(counts):
        rows = (f"{day * 10 + hour}th,{value}\n" for hour, value in enumerate(values))
        save(tmp_path / f"{day:03}.csv", "visit,orders\n" + "".join(rows))
    assert read(tmp_path).column("orders") == counts.ravel().tolist()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_total_of_a_file_that_is_read_in_parts(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 2000)
    monkeypatch.setattr(limits, "BATCH_BYTES", 1000)
    cents = np.random.default_rng(0).integers(-500, 9000, 2000)
    body = "shop,sales\n" + "".join(f"s{value % 7},{value / 100}\n" for value in cents)

    def read_text(text):
        return read(save(tmp_path / "a", pack(text.encode())), block_bytes=5000)

    result = read_text(f"{body}Total,{cents.sum() / 100}\n")
    assert (result.column("sales"), result.filtered) == (pytest.approx(cents / 100), 1)
    with_brand = body.replace("\n", "\nTotal,0\n", 1)
    assert len(read_text(f"{with_brand}Total,{cents.sum() / 100}\n").rows) == 2002
    with pytest.raises(JobFailure, match="line 2,002 could be a total"):
        read_text(f"{body},{cents.sum() / 100}\n")


@pytest.mark.job
def test_a_fit_that_takes_every_row_for_data_does_so_on_later_days(tmp_path):
    config = save(tmp_path / "job.yaml", "input: {csv: {total_row: false}}")
    fitted, day = save(tmp_path / "a.csv", SHOPS + "Total,6\n"), save(tmp_path / "b.csv", SHOPS + "Total,65\n")
    assert run_job(f"--config={config}", f"--input={fitted}", f"--output={tmp_path / 'fit'}") == 0
    assert run_job(f"--transform_fn={tmp_path / 'fit'}", f"--input={day}", f"--output={tmp_path / 'day'}") == 0
    assert manifest_of(tmp_path / "day")["rows"]["written"] == 4
