"""Fits and applies a config on columns in memory, through the job's own functions but with no pipeline."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.backend.tensors import spec_of, to_tensors
from tftflow.columns.read_spec import ReadSpec
from tftflow.config.settings import Settings
from tftflow.engine.evaluation import CompiledRecipe
from tftflow.pipeline.vocabularies import Sharding
from tftflow.recipe.building import make_recipe
from tftflow.steps.sampling import Observer, Summaries
from tftflow.steps.step_types import Kind
from tftflow.types import Column


def _column(name, cells, types):
    leaf, depth = next(cell for cell in cells if cell is not None) if name not in types else None, 0
    while isinstance(leaf, list):
        leaf, depth = leaf[0], depth + 1
    kind = types.get(name) or {bool: "bool", int: "int", float: "float", str: "string", bytes: "string"}[type(leaf)]
    lengths = {len(cell) for cell in cells if cell is not None} if depth == 1 else set()
    shape = (lengths.pop(),) if len(lengths) == 1 else (None,) * depth
    return Column(name, kind, shape, "ragged" if depth > 1 else "sparse")


def _batch(columns, data):
    def cells(column):
        return (
            [None if v is None else int(v) for v in data[column.name]] if column.type == "bool" else data[column.name]
        )

    return pa.record_batch({column.name: pa.array(cells(column), column.arrow_type) for column in columns})


@dataclass
class Fitted:
    compiled: CompiledRecipe
    columns: tuple
    function: object
    data: dict

    def apply(self, **data):
        """Each output as an array, or as lists where its rows differ in length."""
        columns = [column for column in self.columns if column.name in self.compiled.recipe.inputs]
        specs = {column.name: spec_of(column) for column in columns}
        outputs = self.function(to_tensors(_batch(columns, data or self.data), ReadSpec("csv", self.columns), specs))
        outputs = {
            name: tf.RaggedTensor.from_sparse(t) if isinstance(t, tf.SparseTensor) else t for name, t in outputs.items()
        }
        return {name: t.to_list() if isinstance(t, tf.RaggedTensor) else t.numpy() for name, t in outputs.items()}

    def cardinality(self, name="y"):
        return self.compiled.outputs[name].cardinality

    def vocabulary(self, name="y", step=0):
        return self.compiled.fitted[name, step, 0].tokens.to_pylist()


def fit(features, data, types=(), workers=2, sharding=None, labels=()):
    """The rows are dealt to several workers, each of which sees two batches, so that every merge is used."""
    columns = tuple(_column(name, cells, dict(types)) for name, cells in data.items())
    kinds = {column.name: Kind(column.type, column.shape) for column in columns}
    recipe = make_recipe(Settings(features=features, other_columns="drop", label_columns=labels), kinds, "/")
    batch, fitted, sharding = _batch(columns, data), {}, sharding or Sharding(3)
    for depth in range(recipe.passes):
        compiled, summaries, shards = CompiledRecipe(recipe, dict(fitted)), Summaries(), defaultdict(list)
        for rows in np.array_split(np.arange(batch.num_rows), workers):
            observer = Observer()
            for part in np.array_split(rows, min(workers, 2)):
                compiled.observe(batch.slice(part[0] if len(part) else 0, len(part)), depth, observer)
            summaries.merge(observer.summaries)
            for number, shard in sharding.drain(observer.tokens):
                shards[number].append(shard)
        pruned = defaultdict(list)
        for key, part in (pair for shard in shards.items() for pair in sharding.prune(shard)):
            pruned[key].append(part)
        fitted |= summaries.totals() | dict(map(sharding.order, pruned.items()))
    compiled = CompiledRecipe(recipe, fitted)
    specs = {column.name: spec_of(column) for column in columns if column.name in recipe.inputs}
    function = tf.function(lambda inputs: compiled.preprocessing_fn(inputs), autograph=False).get_concrete_function(
        specs
    )
    return Fitted(compiled, columns, function, data)


def chain(steps, x, types=(), **others):
    """One feature, y, from the column x."""
    return fit({"y": {"from": "x", "steps": steps}}, {"x": x, **others}, types)


def transformed(steps, x, types=(), **others):
    return chain(steps, x, types, **others).apply()["y"]
