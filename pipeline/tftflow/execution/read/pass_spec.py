"""What every pass of a job shares."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

from apache_beam.utils.shared import Shared

from tftflow.columns.read_spec import ReadSpec
from tftflow.execution.fit.counting import Sharding
from tftflow.execution.progress import Progress
from tftflow.execution.read.kept_batches import BatchCache
from tftflow.features.recipe.derived import Derived
from tftflow.features.steps.tables import Tables
from tftflow.input.selection import Selection
from tftflow.output.staging import Staging
from tftflow.report.statistics.checks import Checks


@dataclass(frozen=True, kw_only=True)
class PassSpec:
    """How to read a block's rows, and where to put what comes of them."""

    read_spec: ReadSpec
    selection: Selection
    staging: Staging
    takes_statistics: bool
    progress: Progress
    sharding: Sharding  # of token counts
    checks: Checks
    cache: BatchCache | None = None  # of parsed rows, for the later passes
    derived: Derived = field(default_factory=Derived)
    unfetched: tuple[str, ...] = ()  # the columns that BigQuery is not asked for
    reads_ahead: bool = True  # in a second thread
    transform_fn: Shared = field(default_factory=Shared)  # the loaded graph, for all of a worker's threads
    _tables: Shared = field(default_factory=Shared)

    @functools.cached_property
    def tables(self) -> Tables:
        """Returns the lookups' tables, of which all of a worker's threads share one copy.

        It is cached here, since Shared keeps only its latest object alive.
        """
        tables: Tables = self._tables.acquire(Tables) if self.derived.lookups else Tables()
        return tables
