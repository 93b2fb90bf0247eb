"""Runs a recipe's fitted steps: on a batch while later steps are fitted, and on placeholders for the transform_fn."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tftflow.columns.kinds import Kind
from tftflow.errors import TftflowError
from tftflow.features.history.definition import window_column
from tftflow.features.recipe.recipe import Chain, FittedRecipe
from tftflow.features.steps import Step, StepError
from tftflow.features.steps.base import CombiningStep, TokenStep
from tftflow.features.steps.context import Context, Scope, Slot
from tftflow.graph.tensors import flat_array, flat_tensor, tf
from tftflow.graph.values import Values


class Evaluation:
    """One run of a recipe's chains on the columns of a scope. It computes each feature once, when it is asked for."""

    def __init__(self, fitted: FittedRecipe, scope: Scope) -> None:
        self._fitted = fitted
        self.scope = scope
        self.contexts: dict[Slot, Context] = {}  # with what the steps recorded
        self._results: dict[str, list[Values]] = {}

    def result(self, chain: Chain) -> list[Values]:
        """Returns the values of each of the feature's outputs."""
        if chain.name not in self._results:
            self._results[chain.name] = self.run(chain)
        return self._results[chain.name]

    def outputs(self, chains: Iterable[Chain]) -> dict[str, Any]:
        """Returns the outputs of these features, as the tensors that a transform_fn gives."""
        tensors = {}
        for chain in chains:
            for name, values in zip(chain.outputs, self.result(chain), strict=True):
                kind = Kind("int") if values.gaps_have_ids else chain.kinds[-1][0]  # tfidf gives ids beside its floats.
                tensors[name] = values.as_tensors().finish(kind)
        return tensors

    def gaps_as_zero(self, chains: Iterable[Chain]) -> dict[str, tf.Tensor]:
        """Returns, for each feature, the number of rows in which a gap is written as 0."""
        return {chain.name: self.result(chain)[0].as_tensors().count_gaps_as_zero() for chain in chains}

    def run(self, chain: Chain, end: int | None = None) -> list[Values]:
        """Returns the chain's columns after its first ``end`` steps, by default after all."""
        start, columns = self._beginning(chain, end)
        for index, step in list(enumerate(chain.steps))[start:end]:
            if isinstance(step, TokenStep) and all(isinstance(x.values, pa.DictionaryArray) for x in columns):
                columns = [
                    _applied_to_dictionary(step, x, context) for x, context in self.inputs(chain, index, columns)
                ]
            else:
                tensors: list[Any] = [None if x is None else x.as_tensors() for x in columns]
                inputs = self.inputs(chain, index, tensors)
                columns = [output for x, context in inputs for output in self._applied(step, x, context)]
        return columns

    def _beginning(self, chain: Chain, end: int | None) -> tuple[int, list[Any]]:
        """Returns the index of the first step that has to run, and the columns that it gets."""
        aggregate_index = chain.last_aggregate(end)
        if aggregate_index >= 0:  # A fitted aggregate reads only its key, so its columns are None.
            return aggregate_index, [None] * len(chain.kinds[aggregate_index])
        if chain.window:  # The job has already computed the window.
            return 1, [self.scope.column(window_column(source, chain.window)) for source in chain.sources]
        return 0, [self._source(chain, index) for index in range(len(chain.sources))]

    def _source(self, chain: Chain, index: int) -> Values:
        """Returns one of the chain's sources, which is a column or another feature's result."""
        if index not in chain.features:
            column = self.scope.column(chain.sources[index])
            kind = chain.kinds[0][index]
            # A batch may hold more digits than the graph will get.
            return column if kind.is_float64 else column.narrowed(kind)
        other = self._fitted.recipe.chains[chain.sources[index]]
        x = replace(self.result(other)[0].as_tensors(), keeps_nan=False)
        if other.kinds[-1][0].type == "float" and x.values.dtype == tf.int64:
            return replace(x.floats(x.values), stand_in=x.stand_in)
        return x

    def inputs(self, chain: Chain, index: int, columns: list[Values]) -> list[tuple[Any, Context]]:
        """Returns what each use of a step is called with: one column, or for a CombiningStep a list of all."""
        step = chain.steps[index]
        columns = [_narrowed_for(step, x, kind) for x, kind in zip(columns, chain.kinds[index], strict=True)]
        arguments = [[x.as_tensors() for x in columns]] if isinstance(step, CombiningStep) else columns
        code = self._fitted.recipe.code.get(step.named("code"))
        self.contexts |= {slot: chain.context(slot, self.scope, code) for slot in chain.slots(index)}
        return [(x, self.contexts[slot]) for x, slot in zip(arguments, chain.slots(index), strict=True)]

    def _applied(self, step: Step, x: Values | list[Values], context: Context) -> list[Values]:
        """Returns the values of each of the step's outputs, with their stand-in."""
        fitted = self._fitted.by_slot[context.slot].values
        with explaining(step, context):
            outputs = step.outputs(x, fitted, context)
            stand_in = step.stand_in(x, fitted, context)
        if context.result.type == "bool":
            outputs = [replace(output, cardinality=2) for output in outputs]
        return [replace(output, stand_in=stand_in) for output in outputs]


def _applied_to_dictionary(step: TokenStep, x: Values, context: Context) -> Values:
    """Applies a step to the distinct texts of a dictionary-encoded column, which stays so encoded."""
    tokens = x.values.dictionary
    mapped = flat_array(step.apply(Values(flat_tensor(tokens)).strings(), None, context).values)
    if mapped.equals(tokens):
        return x
    encoded = mapped.dictionary_encode()  # Several texts may have become one.
    column = pa.DictionaryArray.from_arrays(encoded.indices.take(x.values.indices), encoded.dictionary)
    return Values.from_arrow(column, context.kind)


def _narrowed_for(step: Step, x: Values, kind: Kind) -> Values:
    return x.as_tensors().narrowed(kind) if x is not None and step.narrows(kind) else x


@contextlib.contextmanager
def explaining(step: Step, context: Context) -> Iterator[None]:
    """Adds the feature and the step to a StepError, for what only the data shows to be wrong."""
    try:
        yield
    except StepError as error:
        raise TftflowError(f"In {context.slot.feature!r}, {step.name} {error}.") from None
