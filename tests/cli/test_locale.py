"""Commands under an ASCII locale, with Python's own ways out of it turned off."""

import os
import subprocess
import sys

import pytest
import yaml

from reading_support import save
from support import column, read_examples

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
COMMAND = "from tftflow.cli.main import console; console()"


@pytest.fixture(autouse=True)
def files(own_folder, tmp_path):
    save(tmp_path / "données/été.csv", "größe,città\n1,Łódź\n3,東京\n")
    save(tmp_path / "job.yaml", "input: {files: données}\nkeep: [città]\n")


def output_of(*arguments, environment=ASCII_LOCALE):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize("environment", [ASCII_LOCALE, {"PYTHONIOENCODING": "latin-1"}], ids=["ascii", "latin-1"])
def test_init_writes_its_config_in_utf8(environment):
    text = output_of("-X", "utf8=0", "-c", COMMAND, "init", "--input=données/été.csv", environment=environment)
    assert "données/été.csv" in str(yaml.safe_load(text)) and "größe" in text


@pytest.mark.job
def test_preview():
    text = output_of("-c", COMMAND, "preview", "--config=job.yaml")
    assert "größe" in text and "Łódź" in text and "東京" in text


@pytest.mark.slow
def test_run_and_show(tmp_path):
    output_of("-c", COMMAND, "run", "--config=job.yaml", "--output=résultat")
    assert "Łódź".encode() in [value for row in read_examples(tmp_path / "résultat") for value in row["città"]]
    assert "größe" in output_of("-c", COMMAND, "show", "résultat")


@pytest.mark.slow
def test_a_python_caller_gets_the_lines_that_its_stream_can_take(tmp_path):
    text = output_of("-c", "import tftflow; tftflow.run(config='job.yaml', output='out')")
    assert r"gr\xf6\xdfe" in text
    assert column(read_examples(tmp_path / "out"), "größe") == [-1, 1]
