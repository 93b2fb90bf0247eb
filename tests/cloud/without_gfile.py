"""Run a script, and fail it when tf.io.gfile is given a URL. Usage: without_gfile.py SCRIPT [ARGUMENT...]"""

import os
import runpy
import sys

from tensorflow.python.lib.io import _pywrap_file_io as native  # where every function of tf.io.gfile ends


def _refusing(function):
    def checked(*arguments):
        if urls := [one for one in arguments if isinstance(one, str | bytes) and "://" in os.fsdecode(one)]:
            print(f"tf.io.gfile was given {urls}", file=sys.stderr, flush=True)
            os._exit(70)  # which no handler can swallow
        return function(*arguments)

    return checked


if __name__ == "__main__":
    for name, function in list(vars(native).items()):
        if callable(function) and not name.startswith("_"):
            setattr(native, name, _refusing(function))
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
