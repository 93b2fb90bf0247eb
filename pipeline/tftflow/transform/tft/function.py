"""Wraps a user's preprocessing_fn, so that derived columns are among its inputs, and its outputs are checked."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import tensorflow as tf

from tftflow.columns.read_spec import ReadSpec
from tftflow.errors import TftflowError, suggest
from tftflow.features.recipe.derived import Derived
from tftflow.features.steps.tables import Tables
from tftflow.graph.doubles import narrowed
from tftflow.graph.inputs import graph_inputs
from tftflow.graph.values import Values
from tftflow.user_code.code import UserCode

BROADCAST = "Broadcast a result of the fit, as in tf.zeros_like(x) + tft.mean(x), or look each row up in it"


class _Inputs(dict[str, Any]):
    """The dict that the user's function gets. It notes whether the code would have used a column that is not there."""

    def __init__(self, tensors: Mapping[str, Any], function: PreprocessingFn) -> None:
        super().__init__(tensors)
        self._function = function

    def __contains__(self, name: object) -> bool:
        self._function.sought.add(str(name))
        return super().__contains__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._function.sought.add(str(name))
        return super().get(name, default)

    def _call_listing(self, method: str) -> Any:
        """Calls a method of dict that shows all names, after which the code may use any column."""
        self._function.lists_inputs = True
        return getattr(dict, method)(self)

    def __iter__(self) -> Any:
        return self._call_listing("__iter__")

    def keys(self) -> Any:
        return self._call_listing("keys")

    def values(self) -> Any:
        return self._call_listing("values")

    def items(self) -> Any:
        return self._call_listing("items")

    def copy(self) -> Any:
        return self._call_listing("copy")

    def __missing__(self, name: str) -> Any:
        raise KeyError(f"the input has no column {name!r}. {suggest(name, self)}")


class PreprocessingFn:
    """A user's function as TFT traces it. It pickles as the user's source code."""

    def __init__(self, code: UserCode, read_spec: ReadSpec, keep: Collection[str], derived: Derived) -> None:
        self.code = code
        self.read_spec = read_spec
        self.keep = keep
        self.derived = derived
        self._function = code.load()
        self.sought: set[str] = set()  # the names that it tested its inputs for
        self.lists_inputs = False  # whether it went through all of its inputs

    def __reduce__(self) -> tuple[Any, ...]:
        return PreprocessingFn, (self.code, self.read_spec, self.keep, self.derived)

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        outputs = self._function(self._inputs(inputs))
        if not isinstance(outputs, Mapping) or not outputs:
            raise self.refusal([f"It must return a dict of tensors, and returned {outputs!r:.200}."])
        problems = [
            f"Its output {name!r} {problem}."
            for name, tensor in outputs.items()
            if (problem := _output_problem(tensor, is_kept=name in self.keep))
        ]
        if problems:
            raise self.refusal(problems)
        return dict(outputs)

    def refusal(self, problems: list[str]) -> TftflowError:
        """Returns an error that lists the problems under the function's place in the user's code."""
        return TftflowError(f"{self.code.place_of(self._function)}: " + "\n".join(problems))

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns an exception of a trace into an error that points into the user's code."""
        try:
            yield
        except TftflowError:
            raise
        except Exception as error:
            raise self.code.explain(error, "failed when it was traced") from error

    def _inputs(self, inputs: Mapping[str, Any]) -> _Inputs:
        """Returns the raw inputs in the types that TFT would give, and the derived columns that they suffice for."""
        derived = self.derived
        raw = graph_inputs(inputs, self.read_spec)
        read = derived.reader(lambda name: Values.from_tensor(raw[name], derived.raw[name]), Tables(for_tft=True))
        computable = [name for name in derived.visible if raw.keys() >= set(derived.raw_behind([name]))]
        lists = {name: _as_lists(read(name)) for name in computable}
        # The derived columns have been computed from all digits. The function itself gets no float64.
        narrowed_columns = {
            column.name: narrowed(raw[column.name], is_time=column.type == "timestamp")
            for column in self.read_spec.columns
            if column.is_double and column.name in raw
        }
        derived_columns = {name: x.finish(derived.columns[name]) for name, x in lists.items()}
        return _Inputs(raw | narrowed_columns | derived_columns, self)


def _as_lists(x: Values) -> Values:
    """Returns each row's present values as a list. A list of lists keeps its levels, with a gap as 0."""
    return x if len(x.splits) > 1 else x.as_list()


def _output_problem(tensor: Any, *, is_kept: bool) -> str | None:
    """Returns why an output cannot be written, if there is a reason."""
    if is_kept:
        return "has the name of a `keep` column. Rename it, or take the column out of `keep`"
    if not isinstance(tensor, tf.Tensor | tf.SparseTensor | tf.RaggedTensor):
        return f"is a {type(tensor).__name__}, not a tensor. Compute it from the inputs with TensorFlow"
    if tensor.dtype not in (tf.int64, tf.float32, tf.string):
        return f"is {tensor.dtype.name}, which a tf.Example cannot hold. Cast it to tf.int64, tf.float32 or tf.string"
    if tensor.shape.rank is None:
        return "has an unknown shape. Give it one with tf.reshape or tf.ensure_shape"
    if tensor.shape.rank == 0 or tensor.shape[0] is not None:
        return (
            f"has the shape {tensor.shape}, which is not batch-shaped: it needs one row for each input row. {BROADCAST}"
        )
    return None
