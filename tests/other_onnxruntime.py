"""ONNX Runtime in a process of its own: the oldest that is tested, or any under another locale.

    outputs = oldest_onnxruntime().run(model_proto, {"x": np.array([1.0])})

The process runs this same file, so at its top the file imports only what the old environment has.
"""

import atexit
import contextlib
import functools
import itertools
import locale
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

OLDEST = Path(__file__).resolve().parents[1] / ".tools/onnxruntime-1.22"
COMMA_LOCALE = "de_DE.UTF-8"


class OnnxRuntimeError(Exception):
    """What ONNX Runtime raised in the other process, which lives on."""


class OtherRuntime:
    """Text is bytes on this side, as it is for `Session`; feeds may also be str."""

    def __init__(self, python, locale_name="C"):
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "LOCPATH": str(OLDEST / "locales")}
        self._process = subprocess.Popen(
            [python, "-I", __file__, locale_name], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )
        self._keys = itertools.count()

    def run(self, model, feeds):
        """The outputs by name. The extensions are loaded only for a model that imports them."""
        return self.session(model)(feeds)

    def session(self, model):
        """Loads the model once, and gives a function from feeds to outputs."""
        key = next(self._keys)
        has_extensions = any(opset.domain == "ai.onnx.contrib" for opset in model.opset_import)
        self.ask("load", key, model.SerializeToString(), has_extensions)
        return functools.partial(self.ask, "run", key)

    def ask(self, method, *arguments):
        """Calls a method of `_Server`."""
        pickle.dump((method, arguments), self._process.stdin)
        self._process.stdin.flush()
        if not self._process.stdout.peek():
            raise ChildProcessError(f"ONNX Runtime's process ended with status {self._process.wait()} in {method}")
        error, result = pickle.load(self._process.stdout)
        if error:
            raise OnnxRuntimeError(error)
        return result

    def is_alive(self):
        return self._process.poll() is None

    def close(self):
        self._process.communicate()


def require_oldest():
    from tools import absent

    if not (OLDEST / ".installed").exists():
        absent("ONNX Runtime 1.22", "make test-slow")


def oldest_onnxruntime():
    """One process for all tests, and a new one if a test has killed it. Mark a test that uses it `slow`."""
    if not _started_oldest().is_alive():
        _started_oldest.cache_clear()
    return _started_oldest()


@functools.cache
def _started_oldest():
    require_oldest()
    runtime = OtherRuntime(OLDEST / "bin/python")
    atexit.register(runtime.close)
    assert runtime.ask("version").startswith("1.22.")
    return runtime


class _Server:
    def __init__(self):
        import onnxruntime

        self._library, self._sessions = onnxruntime, {}

    def version(self):
        return self._library.__version__

    def decimal_point(self):
        return locale.localeconv()["decimal_point"]

    def peak_megabytes(self):
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def kernels(self):
        """Each operation's name, range of opsets, and types by parameter."""
        definitions = self._library.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
        return [(kernel.op_name, kernel.version_range, kernel.type_constraints) for kernel in definitions]

    def load(self, key, model, has_extensions):
        options = self._library.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        if has_extensions:
            import onnxruntime_extensions

            options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
        self._sessions[key] = self._library.InferenceSession(model, options, ["CPUExecutionProvider"])

    def run(self, key, feeds):
        session = self._sessions[key]
        given = {spec.name: _recoded(feeds[spec.name], bytes, bytes.decode) for spec in session.get_inputs()}
        outputs = zip(session.get_outputs(), session.run(None, given), strict=True)
        return {spec.name: _recoded(output, str, str.encode) for spec, output in outputs}


def _recoded(values, text_type, recode):
    if not isinstance(values, np.ndarray) or values.dtype != object:
        return values
    cells = [recode(cell) if isinstance(cell, text_type) else cell for cell in values.flat]
    return np.array(cells, object).reshape(values.shape)


def _serve():
    locale.setlocale(locale.LC_ALL, sys.argv[1])
    server = _Server()
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = None, getattr(server, method)(*arguments)
            except Exception as error:  # ONNX Runtime's have no base class of their own
                answer = repr(error), None
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
