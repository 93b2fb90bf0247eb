"""Fits a config on columns in memory with the engine's functions, and applies the graph after saving and loading it."""

import tempfile
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.backend.tensors import to_tensors
from tftflow.backend.transform_fn import TransformFn
from tftflow.columns.read_spec import ReadSpec
from tftflow.config.settings import Settings
from tftflow.engine import fitting
from tftflow.engine.saving import save_transform_fn
from tftflow.engine.schemas import GraphInfo
from tftflow.recipe.building import make_recipe
from tftflow.recipe.parsing import StepParser
from tftflow.recipe.recipe import FittedRecipe
from tftflow.types import Column, Kind


def _column(name, cells, types):
    leaf, depth = next(cell for cell in cells if cell is not None) if name not in types else None, 0
    while isinstance(leaf, list):
        leaf, depth = leaf[0], depth + 1
    kind = types.get(name) or {bool: "bool", int: "int", float: "float", str: "string", bytes: "string"}[type(leaf)]
    lengths = {len(cell) for cell in cells if cell is not None} if depth == 1 else set()
    shape = (lengths.pop(),) if len(lengths) == 1 else (None,) * depth
    return Column(kind, shape, name=name, tensor="ragged" if depth > 1 else "sparse")


def _batch(columns, data):
    def cells(column):
        return (
            [None if v is None else int(v) for v in data[column.name]] if column.type == "bool" else data[column.name]
        )

    return pa.record_batch({column.name: pa.array(cells(column), column.arrow_type) for column in columns})


@dataclass
class Fitted:
    recipe: FittedRecipe
    read_spec: ReadSpec
    info: GraphInfo
    graph: TransformFn
    data: dict

    def apply(self, **data):
        """Each output as an array, or as lists where its rows differ in length."""
        columns = [column for column in self.read_spec.columns if column.name in self.recipe.recipe.inputs]
        batch = _batch(columns, data or self.data)
        outputs = self.graph.apply(to_tensors(batch, self.read_spec, self.graph.input_specs))
        outputs = {
            name: tf.RaggedTensor.from_sparse(t) if isinstance(t, tf.SparseTensor) else t for name, t in outputs.items()
        }
        return {name: t.to_list() if isinstance(t, tf.RaggedTensor) else t.numpy() for name, t in outputs.items()}

    def cardinality(self, name="y"):
        return self.info.features[name].cardinality

    def vocabulary(self, name="y", step=0):
        return self.recipe.by_slot[name, step, 0].values.tokens.to_pylist()


def fit(features, data, types=(), batches=4, labels=()):
    """The rows come in several batches, so that summaries are merged, and the fit goes through its JSON."""
    read_spec = ReadSpec("csv", tuple(_column(name, cells, dict(types)) for name, cells in data.items()))
    parser = StepParser({column.name: Kind(column.type, column.shape) for column in read_spec.columns}, [])
    recipe = make_recipe(Settings(features=features, other_columns="drop", label_columns=labels), parser)
    batch = _batch(read_spec.columns, data)
    parts = [batch.slice(rows[0], len(rows)) for rows in np.array_split(np.arange(len(batch)), batches) if len(rows)]
    fitted = FittedRecipe.model_validate_json(fitting.fit(recipe, lambda: parts).model_dump_json())
    with tempfile.TemporaryDirectory() as folder:
        info = save_transform_fn(fitted, read_spec, labels, folder)
        return Fitted(fitted, read_spec, info, TransformFn(folder), data)


def chain(steps, x, types=(), **others):
    """One feature, y, from the column x."""
    return fit({"y": {"from": "x", "steps": steps}}, {"x": x, **others}, types)


def transformed(steps, x, types=(), **others):
    return chain(steps, x, types, **others).apply()["y"]
