"""The light commands stay light. The layers are checked by import-linter, in `make lint`."""

import subprocess
import sys

import pytest

from support import read_examples


@pytest.mark.parametrize("args", [["--help"], ["run", "--help"], ["init", "--input=t.csv"], ["check", "--input=t.csv"]])
def test_light_commands_import_neither_tensorflow_nor_beam(args, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,a\n")
    script = (
        "import sys; from tftflow.cli.main import main; status = main(sys.argv[1:]);"
        "print(status, sorted({'tensorflow', 'apache_beam'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, *args], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "0 []"


@pytest.mark.job
def test_a_job_loads_no_keras_and_leaves_it_usable():
    script = (
        "import sys; from tftflow.graph.tensors import start_tensorflow, tf; start_tensorflow();"
        "print(sorted({'keras', 'tf_keras'} & set(sys.modules)), tf.keras.optimizers.SGD.__module__)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.startswith("[] ") and done.stdout.endswith("keras.src.optimizers.sgd\n"), done


@pytest.mark.job
@pytest.mark.parametrize(
    ("steps", "expected", "imports_tft"),
    [
        ("split", [[b"a", b"b"], [b"b"]], False),
        ("split, {ngrams: {ngram_range: [1, 2]}}", [[b"a", b"a b", b"b"], [b"b"]], True),  # in the middle of a trace
    ],
)
def test_a_config_job_imports_tft_only_for_a_step_that_calls_it(steps, expected, imports_tft, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,a b\n2,b\n")
    (tmp_path / "c.yaml").write_text(f"features: {{y: [{steps}]}}")
    script = (
        "import sys; from tftflow.cli.main import main; status = main(['run', *sys.argv[1:]]);"
        "print(status, 'tensorflow_transform' in sys.modules)"
    )
    flags = ["--config=c.yaml", "--input=t.csv", "--output=out"]
    done = subprocess.run([sys.executable, "-c", script, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == f"0 {imports_tft}"
    assert [row["y"] for row in read_examples(tmp_path / "out")] == expected
