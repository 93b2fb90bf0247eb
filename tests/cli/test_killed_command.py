"""The real command, ended by SIGKILL while it overwrites a result."""

import signal
import subprocess
import sys

import pytest

from support import read_examples, run_job

pytestmark = pytest.mark.slow

# The process kills itself at a chosen file operation: no outside signal could be timed into the publishing step.
KILLED_COMMAND = """
import os, signal, sys
event_name, path_part = sys.argv.pop(1), sys.argv.pop(1)
def watch(event, arguments):
    if event == event_name and path_part in str(arguments[0]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
from tftflow.cli.main import console
console()
"""


@pytest.mark.parametrize(
    ("event", "path_part", "old_result_stands"),
    [("os.rename", "/part-", True), ("os.link", "/part-", False)],
    ids=["writing", "publishing"],
)
def test_a_killed_overwrite_can_be_run_again(tmp_path, event, path_part, old_result_stands):
    output = tmp_path / "out"
    (tmp_path / "old.csv").write_text("x,word\n1,a\n2,b\n")
    (tmp_path / "new.csv").write_text("x,term\n1,a\n2,b\n3,c\n")
    assert run_job(f"--input={tmp_path}/old.csv", f"--output={output}") == 0
    flags = [f"--input={tmp_path}/new.csv", f"--output={output}", "--overwrite=true"]

    command = [sys.executable, "-c", KILLED_COMMAND, event, path_part, "run", *flags]
    killed = subprocess.run(command, capture_output=True, timeout=300)
    assert killed.returncode == -signal.SIGKILL, killed.stderr.decode()
    assert (output / "_runs").is_dir()
    assert (output / "_SUCCESS").exists() == old_result_stands
    if old_result_stands:
        assert len(read_examples(output, "train")) == 2

    assert run_job(*flags) == 0
    assert len(read_examples(output, "train")) == 3
    assert [path.name for path in (output / "transform_fn/assets").iterdir()] == ["term"]
    assert not (output / "_runs").exists()
