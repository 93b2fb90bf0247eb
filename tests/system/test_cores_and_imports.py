"""The two helpers that shorten a job's start."""

import subprocess
import sys
import threading

import pytest

from tftflow.system.cores import arrow_threads, in_parallel


@pytest.mark.parametrize(("usual_bytes", "is_here"), [(1000, True), (1 << 20, False)])
def test_only_large_calls_go_to_threads_and_results_keep_their_order(usual_bytes, is_here):
    found = in_parallel(
        lambda n: (n * n, threading.current_thread() is threading.main_thread()), range(50), arrow_threads(usual_bytes)
    )
    assert found == [(n * n, is_here) for n in range(50)]


def test_the_first_items_error_is_the_one_that_is_raised():
    with pytest.raises(ValueError, match="first"):
        in_parallel(int, ["1", "first", "second"], 2)


def test_beam_comes_without_its_connectors_and_they_can_still_be_imported():
    program = """
import sys
from tftflow.system.interpreter import import_beam_without_connectors
import_beam_without_connectors()
print(sorted({"apache_beam", "google.cloud.bigquery", "google.pubsub_v1", "pymongo"} & sys.modules.keys()))
from apache_beam.io.gcp.bigquery import ReadFromBigQuery
from apache_beam.io.filesystems import FileSystems
print(FileSystems.get_filesystem("gs://bucket/a").scheme())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["['apache_beam']", "gs"]


FIRST_CALLS = """
import sys
from tftflow.graph.tensors import start_tensorflow, tf

start_tensorflow()
checks = []

def watch(frame, event, argument):
    if event == "call" and frame.f_code.co_name == "__instancecheck__":
        checks.append(frame.f_back.f_code.co_name)

sys.setprofile(watch)
tf.strings.length(tf.reshape(tf.constant(["a"]), [-1])) + 1
print(checks.count("op_dispatch_handler"))
"""


@pytest.mark.job
def test_no_python_runs_inside_the_dispatch_of_an_operation_where_another_thread_could_crash_it():
    assert subprocess.check_output([sys.executable, "-c", FIRST_CALLS], text=True) == "0\n"
