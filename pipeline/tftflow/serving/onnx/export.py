"""One ONNX file that takes what serving_raw takes, and gives the features or a model's outputs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.message import EncodeError

from tftflow.errors import TftflowError
from tftflow.output.exports import GRAPHS, OWN_MODEL, Exported
from tftflow.output.manifest import Feature
from tftflow.serving.export_folder import describe, writing_export
from tftflow.serving.model_outputs import described, storable
from tftflow.serving.onnx.conversion import Conversion, operations_lacking
from tftflow.serving.onnx.feature_graph import check_convertible, model_proto
from tftflow.serving.onnx.models import OwnModel, free_name, read_model
from tftflow.serving.onnx.nodes import Value
from tftflow.serving.onnx.runtime import Session, needs_extensions
from tftflow.serving.onnx.trial import answered, check_agreement, made_up_rows
from tftflow.serving.signatures import Signatures, features_alone
from tftflow.serving.transformer import Transformer
from tftflow.system import storage


def export_onnx(transformer: Transformer, target: str | os.PathLike[str], model: Any) -> bool:
    """Whether the file needs the extensions."""
    with writing_export(target) as folder:
        own = None if model is None else OwnModel(read_model(model), transformer.manifest.features)
        used, alone = own.features if own else transformer.served, features_alone(transformer.features)
        signatures = Signatures(transformer, used, own.feeds if own else alone)
        conversion = Conversion(signatures.raw)
        if operations_lacking([*conversion.outputs, *conversion.checks]):
            check_convertible(transformer.fn, {name: transformer.features[name] for name in used})
        inputs = {spec.name: one for spec, one in zip(signatures.raw_specs.values(), conversion.inputs, strict=True)}
        by_name = tf.nest.pack_sequence_as(signatures.raw.structured_outputs, conversion.outputs)
        order = list(own.dtypes) if own else [transformer.features[name].safe_name for name in used]
        names = {name: f"tftflow/input/{name}" if own else _output_name(name, inputs, order) for name in order}
        outputs = {names[name]: by_name[name].to(own.dtypes[name]) if own else by_name[name] for name in order}
        try:
            front = model_proto(conversion, inputs, outputs)
            whole = own.joined_to(front, names) if own else front
            predictions = _try(transformer, signatures, order, front, whole, own)
            storage.write_bytes(storage.join(folder, GRAPHS["onnx"]), whole.SerializeToString())
        except EncodeError:
            raise TftflowError("An ONNX file holds 2 GB, and the tables are larger. Export a SavedModel.") from None
        if own:
            storage.write_bytes(storage.join(folder, OWN_MODEL), own.proto.SerializeToString())
        describe(transformer, Exported(format="onnx", features=used if own else [], outputs=predictions), folder)
    return needs_extensions(whole)


def _output_name(name: str, inputs: Mapping[str, Value], outputs: Sequence[str]) -> str:
    return free_name(name, {*inputs, *outputs}) if name in inputs else name


def _try(
    transformer: Transformer, signatures: Signatures, order: Sequence[str], front: Any, whole: Any, own: OwnModel | None
) -> dict[str, Feature]:
    """Gives what the model's outputs turn out to be."""
    try:
        features, joined = Session(front), Session(whole) if own else None
    except EncodeError:
        raise
    except Exception as error:  # ONNX Runtime's have no base class of their own
        raise TftflowError(f"ONNX Runtime cannot load the graph: {error}. Export a SavedModel.") from None
    predictions = None
    for request, expected in answered(signatures.raw, made_up_rows(transformer, signatures.raw_specs)):
        check_agreement(lambda given: [*features(given).values()], request, {name: expected[name] for name in order})
        predictions = own.outputs(dict(zip(order, features(request).values(), strict=True))) if own else {}
        if joined:
            check_agreement(lambda given: [*joined(given).values()], request, predictions)
    if predictions is None:
        raise TftflowError(
            "The transform_fn takes none of the made-up rows, so the ONNX graph cannot be tried. Fit with statistics "
            "on, from which they are drawn, or export a SavedModel."
        )
    return {name: described(storable(tf.constant(one))) for name, one in predictions.items()}
