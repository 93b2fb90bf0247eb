"""A pytest plugin that keeps the quick tests quick.

A test with neither the marker `job` nor `slow` fails if it makes a Beam pipeline, or starts a process that imports
TensorFlow. So does one whose fixture does that, even if the fixture was set up for an earlier test.
"""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import apache_beam as beam
import pytest

ADVICE = "Mark it with @pytest.mark.job, or with @pytest.mark.slow if it is long or needs another environment."

# Python runs this at the start of each child process. A test may expect its child to fail, so the child leaves a note.
_SITECUSTOMIZE = """
import os, sys

def stop_at_tensorflow(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] == "tensorflow":
        with open(os.path.join(os.path.dirname(__file__), "note"), "w") as note:
            note.write("starts a process that imports TensorFlow")
        os._exit(1)

sys.addaudithook(stop_at_tensorflow)
"""


class JobGuard:
    def __init__(self, folder):
        self._folder, self._note = folder, folder / "note"
        self._quick_test = None
        self._jobs_started = 0
        self._fixtures_with_jobs = set()
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)

    def job_starts(self):
        self._jobs_started += 1
        if self._quick_test:
            self._note.write_text("starts a job")
            self._fail("starts a job")

    def environment_of_child(self, environment):
        if not self._quick_test:
            return environment
        environment = dict(os.environ if environment is None else environment)
        folders = [str(self._folder), environment.get("PYTHONPATH")]
        return environment | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}

    def _fail(self, offence):
        pytest.fail(f"{self._quick_test.nodeid} has no marker, but {offence}. {ADVICE}", pytrace=False)

    @contextlib.contextmanager
    def _watching(self, test):
        """The note fails the test even if the code under test has caught the first failure."""
        is_marked = test.get_closest_marker("job") or test.get_closest_marker("slow")
        self._quick_test = None if is_marked else test
        self._note.unlink(missing_ok=True)
        try:
            yield
        finally:
            if self._note.exists():
                self._fail(self._note.read_text())

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef, request):
        before = self._jobs_started
        try:
            return (yield)
        finally:
            if self._jobs_started > before and fixturedef.scope != "function":
                self._fixtures_with_jobs.add((request.node, fixturedef.argname))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item):
        with self._watching(item):
            result = yield
            for owner, name in self._fixtures_with_jobs:
                if self._quick_test and name in item.fixturenames and owner in item.listchain():
                    self._fail(f"its fixture {name} starts a job")
            return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        with self._watching(item):
            return (yield)


def pytest_configure(config):
    folder, patch = tempfile.TemporaryDirectory(prefix="tftflow-guard-"), pytest.MonkeyPatch()
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
    guard = JobGuard(Path(folder.name))
    config.pluginmanager.register(guard, "guard_of_quick_tests")
    make_pipeline, start_process = beam.Pipeline.__init__, subprocess.Popen.__init__

    def guarded_pipeline(pipeline, *args, **kwargs):
        guard.job_starts()
        make_pipeline(pipeline, *args, **kwargs)

    def guarded_process(process, *args, env=None, **kwargs):
        start_process(process, *args, env=guard.environment_of_child(env), **kwargs)

    patch.setattr(beam.Pipeline, "__init__", guarded_pipeline)
    patch.setattr(subprocess.Popen, "__init__", guarded_process)


@pytest.fixture(scope="session")
def job_guard(pytestconfig):
    """For a fixture that hands out jobs from a cache of its own, and so must call `job_starts` itself."""
    return pytestconfig.pluginmanager.get_plugin("guard_of_quick_tests")
