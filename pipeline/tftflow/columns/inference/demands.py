"""Defines what the config, a schema or a fit asks of the columns, before any file is opened."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Container
from dataclasses import dataclass, field

from tensorflow_metadata.proto.v0 import schema_pb2

from tftflow.columns.inference.precision import Needs
from tftflow.columns.kinds import Column
from tftflow.columns.read_spec import ReadSpec
from tftflow.columns.schema import representations, schema_columns, source_paths
from tftflow.config.settings import CsvSettings, InputSettings


@dataclass(frozen=True, kw_only=True)
class ColumnDemands:
    """Holds all that the caller says about the columns."""

    settings: InputSettings
    user_code: bool  # a preprocessing_fn takes the columns, rather than the config's steps
    schema: schema_pb2.Schema | None  # the user's
    inherited: ReadSpec | None  # that of the fit which the job applies
    optional: Collection[str]  # columns of the schema or the fit that the input may lack
    unused: Container[str]  # nothing that these hold is refused
    unread_by_code: Callable[[ReadSpec], Collection[str]] | None = None  # names more such, once the tensors are known
    needs: Needs = field(default_factory=Needs)
    used_if_present: Container[str] = ()  # the names that the job would use, if the sample held them
    may_be_empty: Collection[str] = ()  # optional columns that count as present even if the sample has no value

    @functools.cached_property
    def columns(self) -> list[Column]:
        """Returns the fit's or the schema's columns, or an empty list if they are to be inferred."""
        if self.inherited:
            return list(self.inherited.columns)
        return [] if self.schema is None else schema_columns(self.schema)

    @functools.cached_property
    def schema_bytes(self) -> bytes | None:
        """Returns the user's schema, or the one that the fit was given, as the read spec stores it."""
        if self.inherited:
            return self.inherited.schema
        return None if self.schema is None else bytes(self.schema.SerializeToString(deterministic=True))

    @property
    def absent_is_missing(self) -> bool:
        """Tells whether a file may lack a column, whose cells are then missing."""
        return self.settings.absent_columns == "missing"

    @property
    def csv_settings(self) -> CsvSettings:
        """Returns the CSV settings, completed by the schema and the fit.

        As in TFT's CsvCoder, a multivalent column may name a sparse feature, and then stands for its index and value
        columns. The fit's null markers hold unless the user gives others.
        """
        tensors = representations(schema_pb2.Schema.FromString(self.schema_bytes or b""))
        multivalent = []
        for name in self.settings.csv.multivalent_columns:
            if name in tensors:
                multivalent += [path[-1] for path in source_paths(tensors[name])]
            else:
                multivalent.append(name)
        null_values = self.settings.csv.null_values
        if null_values is None and self.inherited:
            null_values = self.inherited.null_values
        changes = {"multivalent_columns": tuple(multivalent), "null_values": null_values}
        return self.settings.csv.model_copy(update=changes)
