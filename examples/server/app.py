"""Serves the file that `export_onnx` wrote. It needs Flask, NumPy and ONNX Runtime; some files need its extensions.

    MODEL=export/model.onnx flask --app examples/server/app.py run
    curl localhost:5000/predict --json '{"instances": [{"carrier": "DL", "tailnum": null}]}'

Requests and answers have the form of TF Serving's and Vertex AI's. A missing value is null, and a time is UTC epoch
seconds. An instance has a history's events as a list of records under the history's name:

    {"paid_at": 1709373600, "card": [{"paid_at": 1709371800, "amount": 20}, {"paid_at": 1709283600, "amount": null}]}
"""

import json
import math
import os
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import flask
import numpy as np
import onnxruntime

# Each type's dtype, the mark of a missing value, and the types of JSON that it takes.
TYPES = {
    "tensor(float)": (np.float32, math.nan, (int, float)),
    "tensor(double)": (np.float64, math.nan, (int, float)),
    "tensor(int64)": (np.int64, -(2**63), (int,)),
    "tensor(string)": (object, "", (str,)),
}
EXTENSIONS_DOMAIN = "ai.onnx.contrib"  # which the error names when a file has one of their operators


def load_session(path):
    """Loads the extensions only for a file that fails without them."""
    options = onnxruntime.SessionOptions()
    try:
        return onnxruntime.InferenceSession(path, options)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        if EXTENSIONS_DOMAIN not in str(error):
            raise
    import onnxruntime_extensions

    options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
    return onnxruntime.InferenceSession(path, options)


def load_manifest(path):
    """It says which inputs are a history's. A file that was copied without it takes only its inputs' own lists."""
    manifest = path.parent / "assets.extra/tftflow/manifest.json"
    return json.loads(manifest.read_bytes()) if manifest.exists() else {"input_names": {}, "history": {}}


model_path = Path(os.environ["MODEL"])
session, manifest = load_session(model_path), load_manifest(model_path)
inputs = {column.name: column for column in session.get_inputs()}
app = flask.Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 1 << 20


def event_inputs(history):
    """The file's input for each field that it reads of this history's events."""
    fields = manifest["history"][history]["columns"]
    names = {field: manifest["input_names"].get(f"{history}.{field}") for field in fields}
    return {field: name for field, name in names.items() if name in inputs}


def field_of(event, field, history):
    """A field that is left out is an error, since a misspelt one would otherwise pass for a missing value."""
    if field in event:
        return event[field]
    parent, _, rest = field.partition(".")
    if rest and parent in event and isinstance(event[parent], dict | None):
        return None if event[parent] is None else field_of(event[parent], rest, history)
    raise ValueError(f"Every event of {history} needs {field}. Give null for a missing value.")


def has_field(event, field):
    parent, _, rest = field.partition(".")
    if field in event or not rest or parent not in event:
        return field in event
    return event[parent] is None or (isinstance(event[parent], dict) and has_field(event[parent], rest))


def check_one_key(instance, events, history):
    """The file counts every event that it is given, so one of another key must not reach it."""
    for column, field in manifest["history"][history]["by"].items():
        keys = [field_of(event, field, history) for event in events if has_field(event, field)]
        for name in (column, manifest["input_names"].get(column, column)):
            if events and has_field(instance, name):
                keys.append(field_of(instance, name, history))
        if any(key in (None, "") or key != keys[0] for key in keys):
            raise ValueError(f"The events of {history} must all have their instance's {column}. Send only those.")


def without_repeats(events, history):
    """Of the events that share a `dedup` key, the job counted only the first."""
    fields = manifest["config"].get("dedup") if manifest["history"][history]["own"] else None
    if not fields or not any(has_field(event, field) for event in events for field in fields):
        return events
    seen, firsts = set(), []
    for event in events:
        key = tuple(field_of(event, field, history) for field in fields)
        if None in key or "" in key or key not in seen:  # A key with a missing part equals no other.
            firsts.append(event)
        seen.add(key)
    return firsts


def with_event_lists(instance):
    """Turns each history's records into what the file takes: a list of values for each field."""
    lists = {}
    for history in manifest["history"]:
        fields = event_inputs(history)
        if history in instance and history not in inputs:
            events = [] if instance[history] is None else instance[history]
            if not isinstance(events, list) or not all(isinstance(event, dict) for event in events):
                raise ValueError(f"{history} takes a list of records, one for each event.")
            if any(name in instance for name in fields.values()):
                raise ValueError(f"Send the events of {history} as records or as lists, not as both.")
            check_one_key(instance, events, history)
            events = without_repeats(events, history)
            lists |= {name: [field_of(event, field, history) for event in events] for field, name in fields.items()}
        elif any(name not in instance for name in fields.values()):
            raise ValueError(f"Every instance needs the events of {history}. Give [] if there are none.")
        elif len({np.size(instance[name]) for name in fields.values()}) > 1:
            raise ValueError(f"The lists of {history} differ in length. Give null for a missing value.")
    return instance | lists


def tensor(column, instances):
    """One of the file's inputs. Lists are padded with missing values to the longest."""
    dtype, missing, json_types = TYPES[column.type]
    is_list = len(column.shape) > 1
    rows = []
    for instance in instances:
        if column.name not in instance:
            raise ValueError(f"Every instance needs {column.name}. Give null for a missing value.")
        cell = instance[column.name]
        values = cell if is_list and isinstance(cell, list) else [cell]
        for value in values:
            if value is not None and not isinstance(value, json_types):
                raise ValueError(f"{column.name} is a {column.type}, and cannot take {value!r}.")
        rows.append([missing if value is None else value for value in values])
    if not is_list:
        return np.array(rows, dtype)[:, 0]
    width = column.shape[1] or max(map(len, rows))
    return np.array([row + [missing] * (width - len(row)) for row in rows], dtype)


def plain(output):
    """JSON has neither NaN nor infinity, so both are null."""
    array = np.asarray(output)
    return (np.where(np.isfinite(array), array, None) if array.dtype.kind == "f" else array).tolist()


@app.post("/predict")
def predict():
    body = flask.request.get_json(force=True)
    instances = body.get("instances") if isinstance(body, dict) else None
    if not (isinstance(instances, list) and instances and all(isinstance(row, dict) for row in instances)):
        return {"error": 'Send {"instances": [{"COLUMN": VALUE, ...}, ...]}.'}, 400
    try:
        instances = [with_event_lists(instance) for instance in instances]
        outputs = session.run(None, {name: tensor(column, instances) for name, column in inputs.items()})
    except Exception as error:  # The graph refuses some values too, such as a time beyond the year 9999.
        return {"error": str(error)}, 400
    names = [output.name for output in session.get_outputs()]
    return {"predictions": [dict(zip(names, row, strict=True)) for row in zip(*map(plain, outputs), strict=True)]}


@app.get("/health")
def health():
    return {"inputs": {name: column.type for name, column in inputs.items()}}
