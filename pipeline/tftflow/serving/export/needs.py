"""What a model needs of its fit. An export is built from this list, so whatever is not on it stays behind."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tftflow.config.settings import CheckSettings
from tftflow.features.history.definition import History
from tftflow.features.recipe.derived import checked_columns, derived_for
from tftflow.features.recipe.lookups import Lookup
from tftflow.features.recipe.recipe import input_columns
from tftflow.output.manifest import Manifest
from tftflow.output.saved_lineage import fitted_lineage


@dataclass(frozen=True)
class ExportNeeds:
    features: list[str]  # the model's, and the labels that a job can write; in the fit's order
    histories: dict[str, History]  # with only the windows that those read
    lookups: dict[str, list[str]]  # the columns of each table
    computed: dict[str, str]
    label_columns: list[str]
    keep: list[str]
    checks: list[CheckSettings]
    left_out: list[str]  # the labels and kept columns that read a table which the model does not
    lost_checks: list[str]  # likewise


def find_needs(
    fit: Manifest, used: Sequence[str], lookups: Mapping[str, Lookup], histories: Mapping[str, History]
) -> ExportNeeds:
    """``used`` are the model's features. They alone decide which tables go with it; the rest must do with those."""
    checks = [CheckSettings.model_validate(check) for check in fit.config.get("checks", ())]
    lineage = fitted_lineage(fit)
    dedup = fit.config.get("dedup", [])

    read_by_model = [column for name in used for column in input_columns(lineage, name)]
    read_histories = _read_histories(histories, read_by_model, dedup)
    keys = [column for history in read_histories.values() for column in (*history.by, history.row_time)]
    needed = set(lineage.columns_behind([*read_by_model, *keys, *dedup]))
    for history in read_histories.values():
        needed.update(history.derived.lineage.columns_behind(_event_columns(history)))

    tables = {f"{name}.{column}" for name, lookup in lookups.items() for column in lookup.columns}
    tables.update(window for history in histories.values() for window in history.results)
    unread_tables = tables - needed

    def can_compute(columns: Collection[str]) -> bool:
        return unread_tables.isdisjoint(lineage.columns_behind(columns))

    labels = {name: input_columns(lineage, name) for name, of in fit.features.items() if of.role == "label"}
    kept_labels = [name for name, columns in labels.items() if can_compute(columns)]
    label_columns = [name for name in fit.config["label_columns"] if can_compute([name])]
    keep = [name for name in fit.config["keep"] if can_compute([name])]
    kept_checks = [check for check in checks if can_compute(checked_columns(check))]

    others = [*label_columns, *keep, *(column for name in kept_labels for column in labels[name])]
    others += [column for check in kept_checks for column in checked_columns(check)]
    others += [name for name in fit.config["drift"].get("columns", ()) if can_compute([name])]
    needed.update(lineage.columns_behind(others))
    joined = {name: [own for own in lookup.columns if f"{name}.{own}" in needed] for name, lookup in lookups.items()}
    return ExportNeeds(
        features=[name for name in fit.features if name in used or name in kept_labels],
        histories=read_histories,
        lookups={name: columns for name, columns in joined.items() if columns},
        computed={name: sql for name, sql in fit.computed.items() if name in needed and can_compute([name])},
        label_columns=label_columns,
        keep=keep,
        checks=kept_checks,
        left_out=[name for name in (*labels, *fit.config["keep"]) if name not in kept_labels and name not in keep],
        lost_checks=[str(check) for check in checks if check not in kept_checks],
    )


def _read_histories(histories: Mapping[str, History], read: Collection[str], dedup: list[str]) -> dict[str, History]:
    """Each history of which a window is read, with only those windows and what they are computed from."""
    pruned = {}
    for name, history in histories.items():
        views = tuple(view for window, view in history.results.items() if window in read)
        if not views:
            continue
        needs_order = any(view.window.needs_order for view in views)
        history = replace(history, views=views, order_by=history.order_by if needs_order else ())
        columns = [*_event_columns(history), *(dedup if history.is_own else ())]
        derived = derived_for(columns, history.derived.sql, history.derived.lookups, history.read_spec)
        pruned[name] = replace(history, derived=derived)
    return pruned


def _event_columns(history: History) -> list[str]:
    columns = [history.time, *history.by.values(), *history.order_by, *(view.column for view in history.views)]
    return [*columns, history.known_at] if history.known_at else columns
