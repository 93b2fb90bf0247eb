"""The guard that keeps jobs out of the quick tests, tried on a small suite of its own."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from job_guard import ADVICE
from support import ROOT

SUITE = """
import contextlib, subprocess, sys
import apache_beam as beam
import pytest

IMPORTS_TENSORFLOW = [sys.executable, "-c", "import tensorflow"]

@pytest.fixture(scope="module")
def shared():
    return beam.Pipeline("FnApiRunner")

@pytest.mark.job
def test_marked_job(shared):
    subprocess.run(IMPORTS_TENSORFLOW, check=True)

@pytest.mark.slow
def test_marked_slow():
    beam.Pipeline("FnApiRunner")

def test_fixture_of_an_earlier_test(shared):
    pass

def test_pipeline():
    beam.Pipeline("FnApiRunner")

def test_failure_is_caught():
    with contextlib.suppress(BaseException):
        beam.Pipeline("FnApiRunner")

def test_child_with_its_own_environment():
    subprocess.run(IMPORTS_TENSORFLOW, env={})

def test_light_child():
    subprocess.run([sys.executable, "-c", "import json"], check=True)
"""


@pytest.mark.job
def test_only_unmarked_tests_that_start_a_job_fail(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "tensorflow.py").touch()  # the guard goes by the name, and this one imports at once
    command = [sys.executable, "-m", "pytest", "-p", "job_guard", "--junitxml=report.xml"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=False)

    cases = ElementTree.parse(tmp_path / "report.xml").iter("testcase")
    messages = {case.get("name"): "".join(problem.get("message") for problem in case) for case in cases}
    passed = {name for name, message in messages.items() if not message}
    stopped = {name for name, message in messages.items() if ADVICE in message}
    assert passed == {"test_marked_job", "test_marked_slow", "test_light_child"}
    assert stopped == {
        "test_fixture_of_an_earlier_test",
        "test_pipeline",
        "test_failure_is_caught",
        "test_child_with_its_own_environment",
    }
