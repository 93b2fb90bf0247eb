"""One ONNX file that takes what serving_raw takes, and gives the features or a model's outputs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import pandas as pd
import tensorflow as tf
from google.protobuf.message import EncodeError

from tftflow.errors import TftflowError
from tftflow.graph.null_markers import sentinel_of
from tftflow.output.exports import GRAPHS, OWN_MODEL, Exported
from tftflow.serving.export.folder import describe, writing_export
from tftflow.serving.matrix import as_frame, outputs_in
from tftflow.serving.model_outputs import described, storable
from tftflow.serving.onnx import editing
from tftflow.serving.onnx.conversion import Conversion, operations_lacking
from tftflow.serving.onnx.estimators.estimator import Estimator, require_converters
from tftflow.serving.onnx.feature_graph import check_convertible, model_proto
from tftflow.serving.onnx.model_inputs import ModelInputs
from tftflow.serving.onnx.models import LoadedModel, check_gaps_are_routed, fix_rows, read_model
from tftflow.serving.onnx.runtime import Session, needs_extensions
from tftflow.serving.onnx.trees import tree_nodes, widen_margins
from tftflow.serving.onnx.trial import answered, check_agreement, made_up_rows
from tftflow.serving.signatures import Head, Signatures, features_alone
from tftflow.serving.stored_rows import first_rows, stored_values
from tftflow.serving.transformer import Transformer
from tftflow.system import storage

Arrays = dict[str, np.ndarray]

_MOST_TRIAL_ROWS, _MOST_TRIAL_CELLS = 20_000, 5_000_000  # of each split, on which a converted estimator is tried
_MODEL_TOLERANCE = 1e-4  # A model enlarges the differences in its features' last bits.


class _Trial(NamedTuple):
    request: Arrays  # made up
    outputs: Arrays  # TensorFlow's, and so the job's


class _FeatureGraph(NamedTuple):
    proto: onnx.ModelProto
    trials: list[_Trial]  # the one with the most rows first


def export_onnx(
    transformer: Transformer, target: str | os.PathLike[str], model: Any, features: Sequence[str] | None
) -> bool:
    """Gives whether the file needs the extensions."""
    with writing_export(target) as folder:
        try:
            if model is None:
                whole, exported = _features_alone(transformer, features or transformer.served)
            else:
                whole, exported = _with_model(transformer, model, features, folder)
            storage.write_bytes(storage.join(folder, GRAPHS["onnx"]), whole.SerializeToString())
        except EncodeError:
            raise TftflowError("An ONNX file holds 2 GB, and the tables are larger. Export a SavedModel.") from None
        describe(transformer, exported, folder)
    return needs_extensions(whole)


def _features_alone(transformer: Transformer, features: Sequence[str]) -> tuple[onnx.ModelProto, Exported]:
    names = [transformer.features[name].safe_name for name in features]
    graph = _feature_graph(transformer, features, features_alone(transformer.features), dict.fromkeys(names))
    return graph.proto, Exported(format="onnx", features=list(features))


def _with_model(
    transformer: Transformer, model: Any, features: Sequence[str] | None, folder: str
) -> tuple[onnx.ModelProto, Exported]:
    """Also stores the model alone, which a job calls on the features that it has made."""
    if isinstance(model, onnx.ModelProto | str | os.PathLike):
        own, inputs, front = _bind_onnx_model(transformer, read_model(model), features)
    else:
        own, inputs, front = _bind_estimator(transformer, model, features)
    links = dict(zip(inputs.dtypes, (output.name for output in front.proto.graph.output), strict=True))
    whole = editing.joined(front.proto, own, links)

    _session(whole)  # as a server loads it
    run_own, run_whole = LoadedModel(own), _session(editing.with_vectors_for_maps(whole))
    # A job gives the model TensorFlow's features, and a server those of the ONNX graph. Both must get one answer.
    request, feeds = front.trials[0]
    predictions = run_own(feeds)
    check_agreement(lambda given: list(run_whole(given).values()), request, predictions, _MODEL_TOLERANCE)

    storage.write_bytes(storage.join(folder, OWN_MODEL), own.SerializeToString())
    outputs = {name: described(storable(tf.constant(values))) for name, values in predictions.items()}
    return whole, Exported(format="onnx", features=inputs.features, outputs=outputs)


def _bind_onnx_model(
    transformer: Transformer, model: onnx.ModelProto, features: Sequence[str] | None
) -> tuple[onnx.ModelProto, ModelInputs, _FeatureGraph]:
    LoadedModel(model)  # so that a damaged one is named as such
    inputs = ModelInputs(editing.model_inputs(model), transformer.manifest.features, features)
    front = _feature_graph(transformer, inputs.features, inputs.feeds, inputs.dtypes, prefix="tftflow/input/")
    for _, feeds in front.trials:
        check_gaps_are_routed(model, feeds)
    fix_rows(model, front.trials[0].outputs)
    if _has_user_code(transformer):
        for node in (node for node in tree_nodes(model) if node.input[0] in inputs.dtypes):
            widen_margins(node, front.trials[0].outputs[node.input[0]])
    return model, inputs, front


def _bind_estimator(
    transformer: Transformer, model: Any, features: Sequence[str] | None
) -> tuple[onnx.ModelProto, ModelInputs, _FeatureGraph]:
    estimator = Estimator(model, transformer.manifest.features, features)
    require_converters()
    from tftflow.serving.onnx.estimators.agreement import converted_and_tried
    from tftflow.serving.onnx.estimators.assembly import matrix_input

    declared = matrix_input(estimator)
    inputs = ModelInputs([declared], transformer.manifest.features, outputs_in(estimator.layout))
    front = _feature_graph(transformer, inputs.features, inputs.feeds, inputs.dtypes, prefix="tftflow/input/")
    made_up = np.concatenate([feeds[declared.name] for _, feeds in front.trials])
    rows, gappy = _trial_rows(transformer, estimator, made_up)
    own = converted_and_tried(estimator, rows, gappy, is_rounded=_has_user_code(transformer))
    return own, inputs, front._replace(trials=[_without_gaps(front.trials[0])])


def _has_user_code(transformer: Transformer) -> bool:
    """Such code computes in float32, where two programs differ in the last bit. Steps compute in float64."""
    return transformer.manifest.is_of_module or bool(transformer.manifest.code)


def _without_gaps(trial: _Trial) -> _Trial:
    """The rows that have no gap, if there are any, since an estimator may fail the request for one."""
    [matrix] = trial.outputs.values()
    is_whole = ~np.isnan(matrix).any(axis=1)
    if not is_whole.any():
        return trial
    return _Trial(*({name: values[is_whole] for name, values in arrays.items()} for arrays in trial))


def _trial_rows(transformer: Transformer, estimator: Estimator, made_up: np.ndarray) -> tuple[pd.DataFrame, list[str]]:
    """Rows of the fit, or the made-up ones if it wrote none; and the columns in which either has a gap."""
    features, columns = transformer.features, estimator.matrix_columns
    count = min(_MOST_TRIAL_ROWS, _MOST_TRIAL_CELLS // len(columns) + 1)
    frames = [
        as_frame(
            {name: stored_values(table, name, features[name]) for name in outputs_in(estimator.layout)},
            estimator.layout,
        )
        for table in first_rows(transformer.folder, transformer.manifest, count)
    ]
    dtypes = {column: features[group.values].dtype for group in estimator.layout for column in group.columns}
    invented = pd.DataFrame(made_up[~np.isinf(made_up).any(axis=1)], columns=columns).astype(dtypes)
    rows = pd.concat(frames, ignore_index=True) if frames else invented
    return rows, [column for column in columns if rows[column].hasnans or invented[column].hasnans]


def _feature_graph(
    transformer: Transformer,
    features: Sequence[str],
    head: Head,
    dtypes: Mapping[str, np.dtype | None],
    prefix: str = "",
) -> _FeatureGraph:
    """From a request to the outputs of ``head``, in the order of ``dtypes``. It is tried on made-up rows."""
    signatures = Signatures(transformer, features, head)
    conversion = Conversion(signatures.raw)
    if operations_lacking([*conversion.outputs, *conversion.checks]):
        check_convertible(transformer.fn, {name: transformer.features[name] for name in features})
    inputs = dict(zip((spec.name for spec in signatures.raw_specs.values()), conversion.inputs, strict=True))
    results = tf.nest.pack_sequence_as(signatures.raw.structured_outputs, conversion.outputs)
    outputs = {}
    for name, dtype in dtypes.items():
        free = editing.free_name(name, {*inputs, *dtypes}) if prefix + name in inputs else prefix + name
        outputs[free] = results[name] if dtype is None else results[name].to(dtype)
    proto = model_proto(conversion, inputs, outputs)

    session, trials = _session(proto), []
    for request in (made_up_rows(transformer, signatures.raw_specs), _row_of_gaps(signatures.raw_specs)):
        for part, answer in answered(signatures.raw, request):
            expected = {name: answer[name] for name in dtypes}
            check_agreement(lambda given: list(session(given).values()), part, expected)
            trials.append(_Trial(part, expected))
    if not trials:
        raise TftflowError(
            "The transform_fn takes none of the made-up rows, so the ONNX graph cannot be tried. Export a SavedModel."
        )
    return _FeatureGraph(proto, sorted(trials, key=lambda trial: -len(next(iter(trial.request.values())))))


def _row_of_gaps(specs: Mapping[str, tf.TensorSpec]) -> Arrays:
    """A request of one row in which every column is missing. It shows which features keep their gaps."""
    return {
        spec.name: tf.fill([size or 1 for size in spec.shape], sentinel_of(spec.dtype)).numpy()
        for spec in specs.values()
    }


def _session(model: onnx.ModelProto) -> Session:
    try:
        return Session(model)
    except EncodeError:
        raise
    except Exception as error:  # ONNX Runtime's have no base class of their own
        raise TftflowError(f"ONNX Runtime cannot load the graph: {error}. Export a SavedModel.") from None
