"""The commands and snippets of the tutorial, of the README and of the page on histories, as they are written."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import tftflow
from serving_support import plain_environment
from support import ROOT
from tftflow.config.document import parse_document, read_document

pytestmark = pytest.mark.usefixtures("own_folder")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def first(language, page):
    return next(text for own, text in blocks(page) if own == language)


def run_in_a_shell(steps):
    """One shell for all. Each snippet of Python is a program of its own."""
    script = "".join(text if language == "sh" else f"python - <<'END'\n{text}END\n" for language, text in steps)
    environment = plain_environment() | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    }
    done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_tutorial():
    steps = blocks("docs/tutorial.md")
    config = parse_document("".join(text for language, text in steps if language == "yaml"), "the tutorial")
    assert config.content == read_document(str(ROOT / "examples/flights/job.yaml")).content
    Path("examples").symlink_to(ROOT / "examples")
    printed = run_in_a_shell([step for step in steps if step[0] != "yaml"])
    assert 0 < float(re.search(r"late with probability (\S+)", printed)[1]) < 1
    scores, flights = tftflow.load("out/flights/out/scores"), pd.read_csv("out/flights/flights/2013-12.csv")
    late = scores.to_pandas().late
    assert late.isna().tolist() == flights.arr_delay.isna().tolist()
    assert late.dropna().tolist() == (flights.arr_delay.dropna() > 15).tolist()


@pytest.mark.job
def test_the_readmes_job():
    runpy.run_path(str(ROOT / "examples/flights/make_data.py"))["main"](Path.cwd(), rows=3000)
    Path("job.yaml").write_text(first("yaml", "README.md"))
    printed = run_in_a_shell([("python", first("python", "README.md"))])
    assert re.search(r"\[array\(\[\[0\.\d+ *, 0\.\d+ *\]\], dtype=float32\)\]$", printed)


@pytest.mark.slow
def test_the_page_on_histories():
    page = "docs/history.md"
    Path("job.yaml").write_text(first("yaml", page))
    Path("payments.csv").write_text(first("csv", page))
    run_in_a_shell([("python", first("python", page))])
    shown = re.findall(r"^\| (\d+) \| (\d+) \| (\d+) \|$", (ROOT / page).read_text(), re.MULTILINE)
    assert tftflow.load("out").to_pandas().values.tolist() == [[*map(int, row)] for row in shown]


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/*.md")], ids=lambda p: p.stem
)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
