"""What changed between two outputs, and whether a model that was trained on the one can take the other's features."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tftflow.errors import listed
from tftflow.output.integrity import check_fit
from tftflow.output.layout import SAVED_MODEL
from tftflow.output.manifest import ColumnDrift, Manifest, read_manifest
from tftflow.output.saved_lookups import fitted_lookups
from tftflow.output.saved_tokens import USER_VOCABULARY, StoredVocabulary, stored_vocabularies
from tftflow.report.meaning import Meanings, meaning_changes
from tftflow.report.statistics.drift import measure_drift
from tftflow.report.statistics.files import read_statistics
from tftflow.report.text import brief, feature_type
from tftflow.system import storage

_SHOWN_TOKENS = 3
WARM_START = "The old ids hold, so a warm start works: copy the old rows of an embedding into a larger one"
_UNSHOWN = ("step", "file", "plain")


class Change(NamedTuple):
    subject: str
    what: str
    breaks: bool = False


@dataclass(frozen=True)
class Difference:
    features: list[Change]
    tokens: list[Change]
    fitted: list[Change]
    drift: dict[str, ColumnDrift] | None  # None when either output has no statistics

    @property
    def breaking(self) -> list[Change]:
        return [change for change in (*self.features, *self.tokens) if change.breaks]


def compare_outputs(old_folder: str, new_folder: str) -> Difference:
    old, new = read_manifest(old_folder), read_manifest(new_folder)
    check_fit(old_folder, old)
    check_fit(new_folder, new)
    graphs = {storage.read_bytes(storage.join(folder, SAVED_MODEL)) for folder in (old_folder, new_folder)}
    tokens = _token_changes(stored_vocabularies(old_folder, old), stored_vocabularies(new_folder, new))
    drift = None
    if (before := read_statistics(old_folder)) and (after := read_statistics(new_folder)):
        columns = [column["name"] for column in old.reading["columns"]]
        drift = measure_drift(list(before.before.values()), list(after.before.values()), columns, {})
    fitted = [*_lookup_changes(old_folder, old, new_folder, new), *_fitted_changes(old, new), *_unmatched(old, new)]
    return Difference(list(_feature_changes(old, new, len(graphs) == 1)), list(tokens), fitted, drift)


def _feature_changes(old: Manifest, new: Manifest, is_same_graph: bool) -> Iterator[Change]:
    """A label may be absent, as when scoring, and no model is given a kept column."""
    meanings = Meanings.of(old), Meanings.of(new)
    for name in old.features | new.features:
        before, after = old.features.get(name), new.features.get(name)
        if before and after:
            yield from (Change(name, *change) for change in meaning_changes(name, *meanings, is_same_graph))
        elif only := before or after:
            role = "" if only.role == "feature" else f" ({only.role})"
            yield Change(name, f"{'gone' if before else 'added'}{role}: {feature_type(only)}", only.role == "feature")
    yield from _order_changes(old, new)


def _order_changes(old: Manifest, new: Manifest) -> Iterator[Change]:
    """A model that does not know its columns' names takes them by their place in the matrix."""
    before, after = (
        [name for name, feature in manifest.features.items() if feature.role == "feature"] for manifest in (old, new)
    )
    old_order, new_order = [name for name in before if name in after], [name for name in after if name in before]
    if moved := [name for name, other in zip(new_order, old_order, strict=True) if name != other]:
        advice = "A model that does not know its columns' names needs the old order as `features=`"
        yield Change("the order of the matrix", f"{listed(moved, 6)} moved. {advice}", True)


def _values(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for key in old:
        if key in new and key not in _UNSHOWN and old[key] != new[key]:
            before, after = brief(old[key]), brief(new[key])
            yield f"{key} changed slightly, or further on" if before == after else f"{key} {before} -> {after}"


def _fitted_changes(old: Manifest, new: Manifest) -> Iterator[Change]:
    for name, entries in old.fitted.items():
        for before, after in zip(entries, new.fitted.get(name, ()), strict=False):
            if before["step"] == after["step"] and (changed := list(_values(before, after))):
                yield Change(name, f"{before['step']}: {', '.join(changed)}")


def _unmatched(old: Manifest, new: Manifest) -> Iterator[Change]:
    """The analyzers of a module that only one output records. Vocabularies are listed with the tokens."""
    for which, manifest, other in (("old", old, new), ("new", new, old)):
        for name, entries in manifest.fitted.items():
            if name not in other.fitted and name not in manifest.features and entries[0]["step"] != USER_VOCABULARY:
                values = ", ".join(f"{key} {brief(value)}" for key, value in entries[0].items() if key not in _UNSHOWN)
                yield Change(name, f"recorded only in the {which} output: {values}")


def _lookup_changes(old_folder: str, old: Manifest, new_folder: str, new: Manifest) -> Iterator[Change]:
    lookups = fitted_lookups(old_folder, old), fitted_lookups(new_folder, new)
    for name in (name for name in old.lookups if name in new.lookups):
        before, after = (
            one[name].read().sort_by([(key, "ascending") for key in one[name].on.values()]) for one in lookups
        )
        shared = [column for column in before.schema.names if column in after.schema.names]
        if len(before) != len(after):
            yield Change(f"lookup {name}", f"{len(before):,} rows -> {len(after):,}")
        elif changed := [column for column in shared if not before[column].equals(after[column])]:
            yield Change(f"lookup {name}", f"other rows, in {listed(changed, 6)}")


def _token_changes(old: Mapping[str, StoredVocabulary], new: Mapping[str, StoredVocabulary]) -> Iterator[Change]:
    renamed = {one.feature: one for name, one in new.items() if name not in old and one.feature is not None}
    for name, before in old.items():
        if after := new.get(name) or renamed.get(before.feature or ""):
            yield from _compared(name, before.tokens(bool(after.has_counts)), after.tokens(bool(before.has_counts)))
        else:
            yield Change(name, "the vocabulary is gone", True)


def _compared(name: str, old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[Change]:
    old_ids, new_ids = ({token: place for place, token in enumerate(tokens)} for tokens in (old, new))
    kinds = {
        "added": [token for token in new if token not in old_ids],
        "gone": [token for token in old if token not in new_ids],
        "renumbered": [token for token in old if new_ids.get(token, old_ids[token]) != old_ids[token]],
    }
    for kind, tokens in kinds.items():
        if tokens:
            some = ", ".join(map(brief, tokens[:_SHOWN_TOKENS])) + ", …" * (len(tokens) > _SHOWN_TOKENS)
            yield Change(name, f"{len(tokens):,} {kind}: {some}", kind == "renumbered")
    if taken := [
        (place, a, b) for place, (a, b) in enumerate(zip(old, new, strict=False)) if a != b and a not in new_ids
    ]:
        some = ", ".join(f"{place} was {brief(a)} and is {brief(b)}" for place, a, b in taken[:_SHOWN_TOKENS])
        yield Change(name, f"{len(taken):,} ids went to other tokens: {some}", True)
    elif len(new) > len(old) and list(new[: len(old)]) == list(old):
        yield Change(name, f"grew from {len(old):,} tokens to {len(new):,}. {WARM_START}", True)
    elif len(new) < len(old):
        yield Change(name, f"shrank from {len(old):,} tokens to {len(new):,}", True)
