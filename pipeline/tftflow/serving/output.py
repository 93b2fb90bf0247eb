"""What `tftflow.load` returns. TensorFlow is imported only by the methods that need it."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tftflow.errors import TftflowError, suggest
from tftflow.output.exports import require_onnx
from tftflow.output.frames import as_frame, plain_table
from tftflow.output.integrity import check_fit
from tftflow.output.layout import TRANSFORM_FN
from tftflow.output.manifest import Feature, Split, read_manifest, same_run
from tftflow.serving.inverse import invert_steps, invert_vocabulary
from tftflow.serving.matrix import Matrix, as_matrix, chosen_features, matrix_layout, outputs_in
from tftflow.serving.stored_rows import stored_table, stored_values
from tftflow.system import storage

if TYPE_CHECKING:
    import pandas as pd
    import tensorflow as tf
    from numpy.typing import ArrayLike

    from tftflow.serving.transformer import Transformer

    Rows: TypeAlias = Sequence[Mapping[str, Any]] | pd.DataFrame


class Output:
    """A finished run: its rows for training, and its fitted transform for new data and for serving."""

    def __init__(self, path: str) -> None:
        self.path = storage.absolute(path)
        self.manifest = read_manifest(self.path)
        self.features: Mapping[str, Feature] = _Named("feature", self.manifest.features)
        self.splits: Mapping[str, Split] = _Named("split", self.manifest.splits)
        self._checked: list[storage.FileInfo] | None = None

    def __repr__(self) -> str:
        rows = {name: split.rows for name, split in self.splits.items()}
        return f"<tftflow output {self.path!r}: {len(self.features)} features, rows {rows}>"

    def _repr_html_(self) -> str:
        """What Jupyter shows."""
        from tftflow.report.page import render_summary

        return render_summary(self.path, self.manifest)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_transformer"}

    def keras_inputs(self, keras: ModuleType | None = None) -> dict[str, Any]:
        """A `keras.Input` for each feature that is neither a label nor kept, keyed as `dataset` keys its features.

        They belong to `tf.keras`, unless ``keras`` is another module such as `tf_keras`. Lists of ids are ragged.
        """
        from tftflow.serving.models import keras_inputs

        return keras_inputs(self.features, keras)

    def dataset(
        self,
        split: str = "train",
        batch_size: int = 256,
        shuffle: bool = False,
        *,
        seed: int | None = None,
        drop_remainder: bool = False,
        ragged: bool | None = None,
    ) -> tf.data.Dataset:
        """Batches of ``(features, labels)``, or of features alone when the run has no label. With
        weights, of ``(features, labels, weights)``.

        ``features`` is a dict; ``labels`` is a tensor, or a dict when there are several. Without ``shuffle`` the rows
        come in the order of the files. Lists of ids are ragged, or with ``ragged=False`` sparse.
        """
        entry = self._with_rows(split)
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise TftflowError(f"batch_size must be a whole number above 0, not {batch_size!r}.")
        from tftflow.serving.datasets import Batching, make_dataset

        batching = Batching(batch_size, shuffle, seed, drop_remainder, ragged is not False)
        return make_dataset(self.path, self.manifest, entry, batching)

    def to_pandas(self, split: str = "train") -> pd.DataFrame:
        """A split's features, labels, weights and kept columns, in the order of its files."""
        stored = stored_table(self.path, self.manifest, self._with_rows(split).files)
        return as_frame(plain_table(stored, {name: feature.shape for name, feature in self.features.items()}))

    def matrix(
        self,
        rows: str | Rows = "train",
        history: Mapping[str, Rows] | None = None,
        *,
        features: Sequence[str] | None = None,
    ) -> Matrix:
        """``(X, y, weights)`` of a split or of raw rows, for XGBoost, LightGBM and scikit-learn.

        ``X`` is a flat DataFrame, in which a vector is NAME_0, NAME_1 and so on. With ``features`` it has only those,
        in that order. ``y`` and ``weights`` are None if there are none.
        """
        layout = matrix_layout(self.features, chosen_features(self.features, features))
        if isinstance(rows, str):
            targets = [name for name, feature in self.features.items() if feature.role in ("label", "weight")]
            stored = stored_table(self.path, self.manifest, self._with_rows(rows).files)
            names = [*outputs_in(layout), *targets]
            arrays = {name: stored_values(stored, name, self.features[name]) for name in names}
        else:
            arrays = self._transformer.transform(rows, history, outputs_in(layout), with_labels=True)
        return as_matrix(arrays, self.features, layout)

    def _with_rows(self, split: str) -> Split:
        entry = self.splits[split]
        if self.manifest.mode == "analyze":
            raise TftflowError(f"{self.path} has no rows, as it was run with --mode=analyze. Run it without that.")
        if not entry.rows:
            raise TftflowError(
                f"The split {split!r} of {self.path} has no rows. Check the run's `splits` and `filter`."
            )
        return entry

    def transform(
        self, rows: Rows, history: Mapping[str, Rows] | None = None, *, features: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Raw rows as the job would have written them. A label is included when the rows give one.

        ``history`` has each history's raw events: any superset of those that the rows see, in any order.
        With ``features``, only those are made, and the rows need only their columns.
        """
        return self._transformer.transform(rows, history, features)

    def inverse(self, feature: str, values: ArrayLike) -> np.ndarray:
        """Scaled values in raw units, as float64; or ids as their tokens, with None for an unseen one."""
        described = self.features[feature]
        with same_run(self.path, self.manifest.run_id):
            self._check_fit()
            if described.steps or not described.is_transformed:
                return invert_steps(self.path, self.manifest, feature, values)
            if described.vocabulary:
                return invert_vocabulary(self.path, feature, described.vocabulary, values)
        from tftflow.serving.code_inverse import invert_user_code

        return invert_user_code(self._transformer, feature, values)

    def export(
        self,
        model: Callable[[Any], Any] | None,
        path: str | os.PathLike[str],
        *,
        ragged: bool = True,
        features: Sequence[str] | None = None,
    ) -> None:
        """Save raw input -> transform -> model as one SavedModel, in a folder that is new or empty.

        With no model it gives the features. ``features`` names those that the model takes, in its order. It and
        ``ragged``, which is as for `dataset`, matter only for a model whose inputs do not tell.
        """
        from tftflow.serving.export.saved_model import export_model

        export_model(self._transformer, model, path, ragged=ragged, features=self._chosen(features))

    def export_onnx(
        self, path: str | os.PathLike[str], model: Any = None, *, features: Sequence[str] | None = None
    ) -> None:
        """Save raw input -> transform -> model as ``path``/model.onnx. With no model it gives the features.

        ``model`` is a scikit-learn, XGBoost or LightGBM model that was fitted on `matrix`, or an ONNX file or proto. A
        model that knows its columns' names is bound by them. For any other, ``features`` is what `matrix` was given.
        """
        require_onnx()
        from tftflow.serving.onnx.export import export_onnx
        from tftflow.serving.onnx.feature_graph import EXTENSIONS_NOTE

        if export_onnx(self._transformer, path, model, self._chosen(features)):
            warnings.warn(EXTENSIONS_NOTE, stacklevel=2)

    def _chosen(self, features: Sequence[str] | None) -> list[str] | None:
        return None if features is None else chosen_features(self.features, features)

    def _check_fit(self) -> None:
        """Once for each version of its files."""
        if (files := storage.list_files(storage.join(self.path, TRANSFORM_FN))) != self._checked:
            check_fit(self.path, self.manifest)
            self._checked = files

    @functools.cached_property
    def _transformer(self) -> Transformer:
        from tftflow.serving.transformer import Transformer

        with same_run(self.path, self.manifest.run_id):
            return Transformer(self.path, self.manifest)


class UnknownName(TftflowError, KeyError):
    def __str__(self) -> str:
        return self.message  # KeyError would put it in quotes


class _Named(dict[str, Any]):
    """A dict whose KeyError names the nearest key."""

    def __init__(self, noun: str, entries: Mapping[str, Any]) -> None:
        super().__init__(entries)
        self._noun = noun

    def __missing__(self, name: str) -> Any:
        raise UnknownName(f"The output has no {self._noun} {name!r}. {suggest(name, self)}")
