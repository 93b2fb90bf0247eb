"""What a user can see of an output, as JSON. The same functions record a release's values and check today's.

Nothing here may import an inner module of tftflow: those move, and these tests must not move with them.
"""

import base64
import contextlib
import copy
import csv
import gzip
import json
import re

import numpy as np
import pyarrow.parquet as pq
import tensorflow as tf
import tensorflow_transform as tft

import tftflow
from serving_support import MISSING, echo, example_of
from support import manifest_of, read_records, run_job

FEATURE = ("dtype", "shape", "tensor", "cardinality", "role", "safe_name", "sources", "vocabulary")


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray) and not value.shape:
        return plain(value[()])
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.9g}") if np.isfinite(value) else str(value)
    if isinstance(value, bytes):
        return value.decode()
    return value.item() if isinstance(value, np.generic) else value


def _csv_cell(cell):
    with contextlib.suppress(ValueError):
        return float(cell) if "." in cell else cell
    return cell


def _shard(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if ".csv" in path.suffixes:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
            return [{name: _csv_cell(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
    return read_records([path], {".gz": "GZIP", ".tfrecord": ""}[path.suffix])


def written(folder):
    """Each split's stored columns, by readers that are not ours."""
    splits = {}
    for split in sorted(folder.glob("transformed_examples/Split-*")):
        rows = [row for path in sorted(split.iterdir()) for row in _shard(path)]
        splits[split.name] = {name: [row.get(name, []) for row in rows] for name in sorted(set().union(*rows))}
    return plain(splits)


def layout(folder):
    """The files, apart from how many shards there are."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted({re.sub(r"\d{5}(-of-\d{5})?", "N", name) for name in names})


def described(out):
    return {
        "features": {name: {key: getattr(it, key) for key in FEATURE} for name, it in out.features.items()},
        "splits": {name: split.rows for name, split in out.splits.items()},
        "keras_inputs": {
            name: [it.name, list(it.shape), tf.as_dtype(it.dtype).name] if None not in out.features[name].shape else []
            for name, it in copy.copy(out).keras_inputs().items()
        },
    }


def _tensor(tensor):
    if isinstance(tensor, dict):
        return {name: _tensor(item) for name, item in tensor.items()}
    if isinstance(tensor, tf.SparseTensor):
        return ["sparse", tensor.dtype.name, tf.RaggedTensor.from_sparse(tensor).to_list()]
    if isinstance(tensor, tf.RaggedTensor):
        return ["ragged", tensor.dtype.name, tensor.to_list()]
    return ["dense", tensor.dtype.name, tensor.numpy()]


def datasets(out):
    splits = {}
    for name, split in out.splits.items():
        if split.files:
            [batch] = out.dataset(name, batch_size=split.rows, ragged=False)
            features, labels, *weights = batch if isinstance(batch, tuple) else (batch, {})
            splits[name] = {"features": _tensor(features), "labels": _tensor(labels)}
            splits[name] |= {"weights": _tensor(weights[0])} if weights else {}
    return plain(splits)


def _requests(job):
    text = (job / "requests.json").read_text(encoding="utf-8")
    return json.loads(text, object_hook=lambda it: base64.b64decode(it["b64"]) if "b64" in it else it)


def transformed(job, out):
    """`transform` of typed rows and of text, and `inverse` of the first for each feature that has one."""
    answers = {kind: out.transform(rows) for kind, rows in _requests(job).items()}
    inverses = {}
    for name, values in answers["typed"].items():
        with contextlib.suppress(tftflow.TftflowError):
            inverses[name] = out.inverse(name, values if out.features[name].tensor == "dense" else values[0])
    return plain({"transform": answers, "inverse": inverses})


class _Echo(tf.Module):
    """Returns its features: a list as its flat values, and how many of them each row has."""

    @tf.autograph.experimental.do_not_convert
    def __call__(self, features):
        lists = {name: it for name, it in features.items() if not isinstance(it, tf.Tensor)}
        return features | echo(lists)


def _dense(cells, spec):
    mark = MISSING[spec.dtype]
    if spec.shape.rank == 1:
        return tf.constant([mark if cell is None else cell for cell in cells], spec.dtype)
    lists = tf.ragged.constant([cell or [] for cell in cells], spec.dtype, ragged_rank=spec.shape.rank - 1)
    return lists.to_tensor(mark, spec.shape)


def _with_events_as_lists(row, histories):
    """A signature takes a history's events as one list for each of their columns."""
    lists = {}
    for history in histories:
        for event in row[history]:
            for name, value in event.items():
                lists.setdefault(f"{history}.{name}", []).append(value)
    return row | lists


def _in_an_example(cell, spec):
    """An Example holds a double as decimal text."""
    if cell is None or spec.dtype != tf.float64:
        return cell
    return [repr(value) for value in cell] if isinstance(cell, list) else repr(cell)


def served(job, out, export):
    out.export(_Echo(), export)
    loaded = tf.saved_model.load(str(export))
    raw = loaded.signatures["serving_raw"].structured_input_signature[1]
    histories = out.manifest.config.get("history", {})
    rows = [_with_events_as_lists(row, histories) for row in _requests(job)["typed"]]
    names = {name: safe for name, safe in out.manifest.input_names.items() if safe in raw}
    examples = tf.constant(
        [example_of({name: _in_an_example(row.get(name), raw[safe]) for name, safe in names.items()}) for row in rows]
    )
    columns = {safe: _dense([row.get(name) for row in rows], raw[safe]) for name, safe in names.items()}
    answers = {}
    for signature, inputs in {"serving_default": {"examples": examples}, "serving_raw": columns}.items():
        function = loaded.signatures[signature]
        answer = {name: it.numpy() for name, it in function(**inputs).items()}
        specs = function.structured_input_signature[1]
        answers[signature] = {
            "inputs": {name: [spec.dtype.name, spec.shape.as_list()] for name, spec in specs.items()},
            "outputs": answer,
        }
    return plain(answers)


def by_stock_tft(folder):
    stock = tft.TFTransformOutput(str(folder))
    asset_map = folder / "transformed_metadata/asset_map"
    vocabularies = json.loads(asset_map.read_text()) if asset_map.exists() else {}
    return plain(
        {
            "raw": {name: repr(spec) for name, spec in stock.raw_feature_spec().items()},
            "transformed": {name: repr(spec) for name, spec in stock.transformed_feature_spec().items()},
            "vocabularies": {
                name: [_numbers_apart(line) for line in stock.vocabulary_by_name(name)] for name in vocabularies
            },
        }
    )


def _numbers_apart(line):
    """A line such as `0.25,1.5 north`, with its fractions as floats, whose last digits depend on the processor."""
    parts = re.split(r"(-?\d+\.\d+(?:e[-+]?\d+)?)", line.decode())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)] if parts[1:] else parts[0]


def applied(job, folder, output):
    """Transform mode on the job's next file. A job with histories names their earlier events in daily.yaml."""
    [source] = job.glob("next.*")
    flags = [f"--input={source}", f"--transform_fn={folder}", f"--output={output}"]
    if (job / "daily.yaml").exists():
        flags.append(f"--config={job / 'daily.yaml'}")
    assert run_job(*flags) == 0
    manifest = manifest_of(output)
    return {"rows": written(output), "manifest": {key: manifest[key] for key in ("mode", "rows", "drift")}}


def scored(folder, output):
    """What `--model` makes of the file that score.yaml names, with the export in that folder."""
    assert run_job(f"--config={folder / 'score.yaml'}", f"--model={folder / 'export'}", f"--output={output}") == 0
    manifest = manifest_of(output)
    return {"rows": written(output), "manifest": {key: manifest[key] for key in ("mode", "rows", "drift", "checks")}}
