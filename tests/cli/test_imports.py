"""The light commands stay light. The layers are checked by import-linter, in `make lint`."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("args", [["--help"], ["run", "--help"], ["init", "--input=t.csv"], ["check", "--input=t.csv"]])
def test_light_commands_import_neither_tensorflow_nor_beam(args, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,a\n")
    script = (
        "import sys; from tftflow.cli.main import main; status = main(sys.argv[1:]);"
        "print(status, sorted({'tensorflow', 'apache_beam'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, *args], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "0 []"


def test_a_job_loads_no_keras_and_leaves_it_usable():
    script = (
        "import sys; from tftflow.tensors import start_tensorflow, tf; start_tensorflow();"
        "print(sorted({'keras', 'tf_keras'} & set(sys.modules)), tf.keras.optimizers.SGD.__module__)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("[] ") and done.stdout.endswith("keras.src.optimizers.sgd\n"), done


def test_a_job_of_simple_steps_does_not_import_tft(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,a\n2,b\n")
    script = (
        "import sys; from tftflow.cli.main import main; status = main(['run', '--input=t.csv', '--output=out']);"
        "print(status, 'tensorflow_transform' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "0 False"
