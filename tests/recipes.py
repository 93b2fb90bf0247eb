"""Fits a config on columns in memory with the engine's functions, and applies the graph after saving and loading it."""

import pickle
import tempfile
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tftflow.columns.dictionaries import with_coded_text
from tftflow.columns.kinds import Column
from tftflow.columns.read_spec import ReadSpec
from tftflow.config.settings import Settings
from tftflow.features.recipe.derived import plan_derived
from tftflow.features.recipe.lookups import plan_lookup
from tftflow.features.recipe.needs import needs_of_lookup
from tftflow.features.recipe.recipe import FittedRecipe
from tftflow.features.recipe.resolution import make_recipe
from tftflow.features.recipe.step_lists import StepParser
from tftflow.features.steps.tables import Tables
from tftflow.graph.batches import to_arrow, to_tensors
from tftflow.graph.transform_fn import TransformFn
from tftflow.input.randomness import FOLD
from tftflow.transform import recipe_fit
from tftflow.transform.application import Applier, Findings
from tftflow.transform.saved_model import save_transform_fn
from tftflow.transform.schemas import GraphInfo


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
        columns = [column for column in self.read_spec.columns if column.name in (data or self.data)]
        batch = _batch(columns, data or self.data)
        outputs = self.graph.apply(to_tensors(batch, self.read_spec, self.graph.input_specs))
        if len(batch) and outputs.keys() == self.info.features.keys():
            self._check_last_pass(batch, outputs)
        outputs = {
            name: tf.RaggedTensor.from_sparse(t) if isinstance(t, tf.SparseTensor) else t for name, t in outputs.items()
        }
        return {name: t.to_list() if isinstance(t, tf.RaggedTensor) else t.numpy() for name, t in outputs.items()}

    def _check_last_pass(self, batch, served):
        """A job computes some features once for each token, and must still write what serving gives."""
        written = Applier(self.graph, self.info, self.read_spec, ()).apply(with_coded_text(batch), Findings())
        written = pa.Table.from_batches(written)
        expected = to_arrow(served, len(batch), {feature.name for feature in self.info.schema.sparse_feature})
        for name in expected.schema.names:
            assert repr(written[name].to_pylist()) == repr(expected[name].to_pylist()), name

    def gaps_as_zero(self):
        """What a job would count of the fitted rows."""
        findings, batch = Findings(), _batch(self.read_spec.columns, self.data)
        list(Applier(self.graph, self.info, self.read_spec, ()).apply(with_coded_text(batch), findings))
        return +findings.gaps_as_zero

    def cardinality(self, name="y"):
        return self.info.features[name].cardinality

    def vocabulary(self, name="y", step=0):
        return self.recipe.by_slot[name, step, 0].values.tokens.to_pylist()


def _read_spec(data, types):
    return ReadSpec("csv", tuple(_column(name, cells, dict(types)) for name, cells in data.items()))


def fit(features, data, types=(), batches=4, labels=(), folds=None, **config):
    """The rows come in several batches, so that summaries are merged, and the fit goes through its JSON."""
    read_spec = _read_spec(data, types)
    settings = Settings(features=features, other_columns="drop", label_columns=labels, **config)
    lookups = {
        name: plan_lookup(name, lookup, needs_of_lookup(name, settings), [])
        for name, lookup in settings.lookups.items()
    }
    derived = plan_derived(settings, lookups, read_spec)
    recipe = make_recipe(settings, derived, StepParser(derived.kinds, []))
    batch = derived.added(derived.columns, Tables(), _batch(read_spec.columns, data))
    batch = batch if folds is None else batch.append_column(FOLD, pa.array(folds, pa.int64()))
    parts = [batch.slice(rows[0], len(rows)) for rows in np.array_split(np.arange(len(batch)), batches) if len(rows)]
    parts[::2] = map(with_coded_text, parts[::2])  # as in a job; a preview has plain text
    fitted = pickle.loads(pickle.dumps(recipe_fit.fit(recipe, lambda: parts)))  # as between workers
    with tempfile.TemporaryDirectory() as folder:
        info = save_transform_fn(fitted, read_spec, folder)
        return Fitted(fitted, read_spec, info, TransformFn(folder), data)


def chain(steps, x, types=(), **others):
    """One feature, y, from the column x."""
    return fit({"y": {"from": "x", "steps": steps}}, {"x": x, **others}, types)


def transformed(steps, x, types=(), **others):
    return chain(steps, x, types, **others).apply()["y"]


def computed(expressions, data, types=(), columns=()):
    """Each SQL expression's values from the saved graph, with None where they are missing."""
    others, columns = dict(columns), {f"c{index}": text for index, text in enumerate(expressions)}
    features = dict.fromkeys(columns) | {f"no_{name}": {"from": name, "steps": ["is_missing"]} for name in columns}
    outputs = fit(features, data, types, columns=columns | others).apply()
    return [
        [None if gap else value for value, gap in zip(outputs[name].tolist(), outputs[f"no_{name}"], strict=True)]
        for name in columns
    ]
