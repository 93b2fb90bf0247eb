"""report.html and `tftflow show`, on results that are put together here without a pipeline."""

import io
import os
import re
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from rich.console import Console

from tftflow.cli.show import show
from tftflow.config.settings import Settings
from tftflow.errors import TftflowError
from tftflow.output.manifest import Manifest
from tftflow.report.page import render_report
from tftflow.report.statistics.files import Statistics
from tftflow.report.statistics.table import TableSketch

HOSTILE = "</script><img src=x onerror=\"document.title='run'\">[red]{{7*7}}[/]\x1b[2J\u202e"


def proto(columns, split="train"):
    sketch = TableSketch()
    sketch.add(pa.record_batch(columns))
    return sketch.to_proto(split)


def feature(source, **fields):
    return {"dtype": "float32", "shape": [], "tensor": "dense", "safe_name": "x", "sources": [source]} | fields


def manifest_of(features, **fields):
    defaults = {
        "run_id": "run-1",
        "created": "2024-06-01T00:00:00Z",
        "mode": "analyze_and_transform",
        "rows": {"read": 12_345, "written": 12_000, "rejected": 45, "filtered": 300},
        "splits": {"train": {"rows": 12_000, "files": ["part.parquet"]}, "eval": {"rows": 0}},
        "analyzed_splits": ["train"],
        "output_format": "parquet",
        "compression": "snappy",
        "config": Settings().model_dump(mode="json"),
        "input_files": [{"path": HOSTILE, "size": 10, "split": None}],
        "reading": {"format": "csv", "columns": [{"name": "when", "type": "timestamp"}]},
    }
    return Manifest(features=features, **defaults | fields)


@pytest.fixture(scope="module")
def manifest():
    """Users' text is in every place that can hold it."""
    scaling = [{"step": "log1p", "params": {}}, {"step": "scale_to_z_score", "params": {"elementwise": False}}]
    return manifest_of(
        {
            "price": feature("price", steps=scaling),
            HOSTILE: feature(HOSTILE, dtype="string", steps=[{"step": "fill", "params": {"value": HOSTILE}}]),
        },
        fitted={
            "price": [{"step": "log1p"}, {"step": "scale_to_z_score", "mean": 41.25, "var": 2.5}],
            HOSTILE: [{"step": "fill", "value": HOSTILE}],
            f"words {HOSTILE}": [{"step": "vocabulary", "size": 4321}],
        },
        drift={"price": {"score": 0.625, "distribution": 0.625}, HOSTILE: {"score": 0.0, "missing": 0.0}},
        warnings=[f"Column {HOSTILE} is constant."],
        rejected_sample=[{"file": HOSTILE, "line": 77, "column": HOSTILE, "reason": HOSTILE, "raw": HOSTILE}],
    )


@pytest.fixture(scope="module")
def page(manifest):
    raw = {
        "price": pa.array([10, 20, 60, None], pa.float32()),
        HOSTILE: pa.array([HOSTILE.encode(), b"\xff", b"", None], pa.large_binary()),
        "when": [1_700_000_000] * 4,
        "empty": pa.nulls(4, pa.float32()),
        "nan": pa.array([np.nan] * 4, pa.float32()),
        "huge": [-(2**63), 2**63 - 1, 0, 0],
        "close": [2**62 + 1, 2**62 + 2, 2**62 + 3, 2**62 + 4],
    }
    before = {"train": proto(raw), "eval": TableSketch().to_proto("eval")}
    after = {"train": proto({"price": [-1.0, 0.0, 1.0, 0.0]})}
    return render_report(manifest, Statistics(before, after), Statistics({"train": proto({"price": [1.0, 2.0]})}, {}))


def card(page, name):
    return next(part for part in page.split("<article")[1:] if f"<h3>{name}" in part).partition("</article>")[0]


def test_the_report_shows_counts_steps_and_charts(page):
    for text in ("<b>12,345</b>rows read", "<b>45</b>rejected", "<b>300</b>filtered", "<td>77", "size=4321"):
        assert text in page
    price = card(page, "price")
    assert re.search(r"log1p.*scale_to_z_score.*elementwise=false.*mean=41.25, var=2.5", price)
    assert re.findall(r'<figure class="(\w+)"', price) == ["fitted", "before", "after"]
    assert price.count("<svg") == 3
    assert "<td>train<td>25.0%<td>3<td>30<td>21.6<td>20" in price  # missing, distinct, mean, std and median
    assert "drift 0.62" in price
    assert "2023-11-14" in card(page, "when")
    assert "No values." in card(page, "empty")
    assert "4 NaN or infinite values" in card(page, "nan")
    assert f"{2**62 + 1:,}" in card(page, "close")


def test_a_histogram_has_the_shape_of_the_data():
    statistics = Statistics({"train": proto({"n": [0] * 10 + [1] * 5 + [3]})}, {})
    path = re.search(r'<path d="([^"]+)"', render_report(manifest_of({}), statistics))[1]
    assert re.findall(r"M(\d+) 50v-(\d+)", path) == [("0", "50"), ("60", "25"), ("180", "5")]


def test_the_report_escapes_text_and_loads_nothing(page):
    assert "&lt;/script&gt;&lt;img" in page
    assert "{{7*7}}[/]\\x1b[2J\\u202e" in page
    assert ("<img" in page, page.count("</script>"), "\x1b" in page, "\u202e" in page) == (False, 1, False, False)
    assert not re.search(r"https?:|url\(|@import", page)


def test_a_report_without_statistics_still_has_the_steps(manifest):
    page = render_report(manifest, None)
    assert "mean=41.25" in page
    assert "kept no statistics" in page
    assert "<svg" not in page


def test_a_ragged_feature_is_drawn_from_its_values():
    manifest = manifest_of({"words": feature("text", shape=[None], tensor="ragged")})
    after = proto({"words$row_lengths_1": [[2]], "words$ragged_values": [[700, 900]]})
    assert "<td>800<td>100" in card(render_report(manifest, Statistics({}, {"train": after})), "words")


@pytest.fixture
def browse(tmp_path):
    """Gives a page's DOM once headless Chromium, cut off from every host, has run its script."""
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--enable-logging=stderr", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")

    def dom(page, query=""):
        file = tmp_path / "report.html"
        file.write_text(page, encoding="utf-8")
        command = [chromium, *flags, file.as_uri() + query]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120)
        assert f"source: {file.as_uri()}" not in done.stderr  # the page's script errors and blocked requests
        return done.stdout

    return dom


@pytest.mark.slow
def test_chromium_renders_users_text_as_text(browse, page):
    dom = browse(page)
    assert "<title>tftflow report run-1</title>" in dom
    assert ">7 of 7</output>" in dom
    assert "<img" not in dom


@pytest.mark.slow
def test_chromium_searches_a_thousand_columns(browse):
    random = np.random.default_rng(0)
    columns = {f"sensor_{index:04}": random.normal(size=200) for index in range(1000)}
    dataset = proto(columns)
    manifest = manifest_of({name: feature(name) for name in columns})
    page = render_report(manifest, Statistics({"train": dataset}, {"train": dataset}))
    assert len(page) < 2_000_000
    dom = browse(page, "?q=SENSOR_099")
    assert ">10 of 1,000</output>" in dom
    assert re.findall(r'<article class=""><header><h3>(\w+)', dom) == [f"sensor_099{digit}" for digit in range(10)]


def shown(folder, manifest, columns=None):
    if columns:
        parquet.write_table(pa.table(columns), folder / "part.parquet")
    (folder / "manifest.json").write_bytes(manifest.to_json())
    (folder / "_SUCCESS").touch()
    console = Console(file=io.StringIO(), width=300)
    show(str(folder), console)
    return console.file.getvalue()


def test_show_prints_counts_fitted_values_rows_and_warnings(tmp_path, manifest):
    cells = [b"[bold]a\x1b[2J", b"\xff\xd8\xff", b"", b"d", b"e", b"sixth"]
    text = shown(tmp_path, manifest, {"price": np.arange(6, dtype=np.float32) / 4, HOSTILE: cells})
    assert "12,345 rows read: 12,000 written as parquet, 45 rejected, 300 filtered" in text
    assert "scale_to_z_score mean=41.25, var=2.5" in text
    assert "size=4321" in text
    assert re.search(r"price +0 +0\.25 +0\.5 +0\.75 +1 *\n", text)
    assert re.search(r'\[bold\]a\\x1b\[2J +\(3 bytes\) +"" +d +e', text)
    assert re.search(r"price +0\.625", text)
    assert "[red]{{7*7}}[/]\\x1b[2J\\u202e is constant." in text
    assert ("\x1b" in text, "\u202e" in text, "sixth" in text) == (False, False, False)


def test_show_cuts_a_wide_table_and_needs_no_data_files(tmp_path):
    features = {f"f{index}": feature("x") for index in range(1000)}
    text = shown(tmp_path, manifest_of(features, mode="analyze", splits={"train": {"rows": 12_000}}))
    assert "12,000 analyzed" in text
    assert "and 950 more" in text
    assert "First rows" not in text


def test_show_refuses_an_unfinished_or_damaged_output(tmp_path, manifest):
    with pytest.raises(TftflowError, match="has no _SUCCESS"):
        show(str(tmp_path), Console(file=io.StringIO()))
    with pytest.raises(TftflowError, match=r"Cannot read .*part\.parquet"):
        shown(tmp_path, manifest)
