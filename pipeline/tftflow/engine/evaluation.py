"""Runs a recipe's chains: over raw batches to fit them, and over tensors as one ordinary preprocessing_fn."""

from __future__ import annotations

import contextlib
import functools
import json
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import tensorflow as tf

from tftflow.pipeline.runtime import slices
from tftflow.recipe.building import Chain, Recipe
from tftflow.steps.context import Context, Evaluation, Pending, Slot
from tftflow.steps.functions import FUNCTIONS
from tftflow.steps.sampling import Observer
from tftflow.steps.step_types import Kind
from tftflow.steps.tables import Tables
from tftflow.steps.values import Values

_MAX_CELLS = 16_000_000  # in one tensor: steps such as one_hot and decode_image make far more than they are given
_UNKNOWN_SIZE = 1000


@dataclass
class CompiledRecipe:
    recipe: Recipe
    fitted: Mapping[Hashable, Any]  # the summaries of the passes so far
    tables: Tables = field(default_factory=Tables)

    # What the last call of preprocessing_fn found out.
    outputs: dict[str, Values] = field(default_factory=dict)
    records: dict[Slot, dict[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def observe(self, batch: pa.RecordBatch, depth: int, observer: Observer) -> None:
        """Feed a raw batch to the analyzers of pass number ``depth``, which counts from 0."""
        chains = [chain for chain in self.recipe.chains.values() if self.recipe.depths[chain.name] > depth]
        rows = max(1, _MAX_CELLS // max(map(_widest, chains), default=1))
        for part in slices(batch, rows):
            column = functools.cache(lambda name, part=part: Values.from_arrow(part[name], self.recipe.columns[name]))
            evaluation = Evaluation(self.recipe, column, self.fitted, self.tables, observer)
            for chain in chains:
                with contextlib.suppress(Pending):
                    _run(chain, evaluation)

    def preprocessing_fn(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        column = functools.cache(lambda name: Values.from_tensor(inputs[name], self.recipe.columns[name]))
        evaluation = Evaluation(self.recipe, column, self.fitted, self.tables)
        tensors = {}
        for chain in self.recipe.chains.values():
            for name, values in zip(chain.outputs, _run(chain, evaluation), strict=True):
                self.outputs[name] = values
                tensors[name] = values.finish(Kind("int") if values.coded else chain.kinds[-1][0])
        self.records, self.warnings = evaluation.records, evaluation.warnings
        return tensors

    def count_marks(self, chain: Chain, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """How many rows of a batch have each of the marks that the chain's steps set."""
        column = functools.cache(lambda name: Values.from_tensor(inputs[name], self.recipe.columns[name]))
        evaluation = Evaluation(self.recipe, column, self.fitted, self.tables, marks={})
        _run(chain, evaluation)
        return {json.dumps(mark): tf.math.count_nonzero(rows) for mark, rows in (evaluation.marks or {}).items()}


def _widest(chain: Chain) -> int:
    shapes = [kind.shape for kinds in chain.kinds for kind in kinds]
    return max(math.prod(_UNKNOWN_SIZE if size == -1 else size or 1 for size in shape) for shape in shapes)


def _run(chain: Chain, evaluation: Evaluation) -> list[Values]:
    state = [evaluation.column(name) for name in chain.sources]
    for index, step in enumerate(chain.steps):
        groups: list[Any] = [[values.as_tensors() for values in state]] if step.type.combines else state
        state, waiting = [], False
        for column, x in enumerate(groups):
            slot = Slot(chain.name, index, column)
            if not step.type.combines and (slot in evaluation.fitted or not step.fits):
                x = x.as_tensors()
            context = Context(evaluation, slot)
            try:
                result = FUNCTIONS[step.name](x, context, **step.params)
            except Pending:
                waiting = True  # the other columns' analyzers still need this batch
                continue
            if context.result_kind.type == "bool":
                result = replace(result, cardinality=2)
            state += result if isinstance(result, tuple) else [result]
        if waiting:
            raise Pending
    return state
