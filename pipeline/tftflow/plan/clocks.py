"""Refuses computed ints that are taken for epoch seconds, but come from dates written as digits.

Raw columns get this check when they are read. Computed columns are known only afterwards.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tftflow.columns.inference import digit_dates
from tftflow.config.settings import Settings
from tftflow.errors import TftflowError
from tftflow.features.recipe.config_lineage import config_lineage, own_histories
from tftflow.features.recipe.derived import Derived
from tftflow.features.recipe.lineage import ColumnNode, Node, Via, columns_among, events_among
from tftflow.features.recipe.needs import taken_for_times
from tftflow.input.source import Source
from tftflow.plan.histories import HistoryPlan


def check_computed_clocks(
    settings: Settings, source: Source, derived: Derived, histories: Iterable[HistoryPlan]
) -> Iterator[TftflowError]:
    """Refuses `settled + 1` as a time where `settled` is 20240131, in the input and in the histories' files."""
    lineage = config_lineage(settings, derived.lookups)
    times = taken_for_times(lineage)
    yield from _from_digit_dates([*columns_among(times), *events_among(times, own_histories(lineage))], source, derived)
    for plan in histories:
        if plan.files:
            yield from _from_digit_dates(events_among(times, [plan.history.name]), plan.files, plan.derived)


def _from_digit_dates(times: Iterable[str], source: Source, derived: Derived) -> Iterator[TftflowError]:
    def is_read_as_time(node: Node) -> bool:
        """Returns whether it is a time, or its SQL goes through one, which says how the digits are to be read."""
        [name] = columns_among([node])
        return derived.kinds[name].type == "timestamp" or "UNIX_" in derived.sql.get(name, "").upper()

    if digit_dates.says_epoch_seconds(source.read_spec):
        return
    for time in dict.fromkeys(times):
        if time not in derived.sql:
            continue
        for name in columns_among(derived.lineage.behind([ColumnNode(time)], Via.SQL, is_read_as_time)):
            is_raw_int = name in derived.raw and derived.raw[name].type == "int"
            if is_raw_int and (date_format := digit_dates.digit_format(source.sample[name])):
                yield TftflowError(
                    f"{time!r} is taken for epoch seconds, and is computed from {name!r}, which looks like dates as "
                    f"{date_format}. Make {name!r} a timestamp in its table's `types`, and compute a time from it. If "
                    'they are seconds, set csv.timestamp_formats to ["%s"].',
                    ("columns", time),
                )
