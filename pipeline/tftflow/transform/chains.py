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
    def __init__(self, fitted: FittedRecipe, scope: Scope) -> None:
        self._fitted = fitted
        self.scope = scope
        self.contexts: dict[Slot, Context] = {}  # with what the steps recorded
        self._results: dict[str, list[Values]] = {}

    def result(self, chain: Chain) -> list[Values]:
        """One for each output."""
        if chain.name not in self._results:
            self._results[chain.name] = self.run(chain)
        return self._results[chain.name]

    def outputs(self, chains: Iterable[Chain]) -> dict[str, Any]:
        """As the tensors that a transform_fn returns."""
        return {
            name: values.as_tensors().finish(Kind("int") if values.coded else chain.kinds[-1][0])
            for chain in chains
            for name, values in zip(chain.outputs, self.result(chain), strict=True)
        }

    def gaps_as_zero(self, chains: Iterable[Chain]) -> dict[str, tf.Tensor]:
        """For each feature, the number of rows in which a gap is written as 0."""
        return {chain.name: self.result(chain)[0].as_tensors().count_gaps_as_zero() for chain in chains}

    def _source(self, chain: Chain, place: int) -> Values:
        if place not in chain.features:  # a batch may hold more digits than the graph will get
            x, kind = self.scope.column(chain.sources[place]), chain.kinds[0][place]
            return x if kind.is_float64 else x.narrowed(kind)
        other = self._fitted.recipe.chains[chain.sources[place]]
        x = replace(self.result(other)[0].as_tensors(), keeps_nan=False)
        if other.kinds[-1][0].type == "float" and x.values.dtype == tf.int64:
            return replace(x.floats(x.values), stand_in=x.stand_in)
        return x

    def run(self, chain: Chain, end: int | None = None) -> list[Values]:
        """The chain's columns after its first ``end`` steps."""
        start = chain.start(end)
        state: list[Any] = [None] * len(chain.kinds[start])
        if start < 0 and chain.window:
            start, state = 1, [self.scope.column(window_column(source, chain.window)) for source in chain.sources]
        elif start < 0:
            state = [self._source(chain, place) for place in range(len(chain.sources))]
        for index, step in list(enumerate(chain.steps))[max(start, 0) : end]:
            if isinstance(step, TokenStep) and all(isinstance(x.values, pa.DictionaryArray) for x in state):
                state = [_by_token(step, x, context) for x, context in self.inputs(chain, index, state)]
                continue
            inputs = self.inputs(chain, index, [values and values.as_tensors() for values in state])
            state = [result for x, context in inputs for result in self._applied(step, x, context)]
        return state

    def _applied(self, step: Step, x: Any, context: Context) -> list[Values]:
        """One for each of the step's outputs."""
        fitted = self._fitted.by_slot[context.slot].values
        with explaining(step, context):
            outputs = step.outputs(x, fitted, context)
            stand_in = step.stand_in(x, fitted, context)
        if context.result.type == "bool":
            outputs = [replace(output, cardinality=2) for output in outputs]
        return [replace(output, stand_in=stand_in) for output in outputs]

    def inputs(self, chain: Chain, index: int, state: list[Values]) -> list[tuple[Any, Context]]:
        """What each use of a step is called with."""
        state = [_as_taken(x, kind, chain.steps[index]) for x, kind in zip(state, chain.kinds[index], strict=True)]
        groups = [[values.as_tensors() for values in state]] if isinstance(chain.steps[index], CombiningStep) else state
        code = self._fitted.recipe.code.get(chain.steps[index].named("code"))
        self.contexts |= {slot: chain.context(slot, self.scope, code) for slot in chain.slots(index)}
        return [(x, self.contexts[slot]) for x, slot in zip(groups, chain.slots(index), strict=True)]


def _by_token(step: Step, x: Values, context: Context) -> Values:
    """A step's result on a batch's coded text, which stays coded."""
    tokens, codes = x.values.dictionary, x.values.indices
    mapped = flat_array(step.apply(Values(flat_tensor(tokens)).strings(), None, context).values)
    if mapped.equals(tokens):
        return x
    coded = mapped.dictionary_encode()
    return Values.from_arrow(pa.DictionaryArray.from_arrays(coded.indices.take(codes), coded.dictionary), context.kind)


def _as_taken(x: Values, kind: Kind, step: Step) -> Values:
    return x.as_tensors().narrowed(kind) if x is not None and step.narrows(kind) else x


@contextlib.contextmanager
def explaining(step: Step, context: Context) -> Iterator[None]:
    """For what only the data shows to be wrong with a step."""
    try:
        yield
    except StepError as error:
        raise TftflowError(f"In {context.slot.feature!r}, {step.name} {error}.") from None
