"""What changed between two outputs, and whether a model that was trained on the one can take the other's features."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tftflow.output.manifest import ColumnDrift, Feature, Manifest, read_manifest
from tftflow.output.vocabularies import StoredVocabulary, stored_vocabularies
from tftflow.report.text import brief, feature_type
from tftflow.statistics.drift import measure_drift
from tftflow.statistics.files import read_statistics

_SHOWN_TOKENS = 3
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
    tokens = _token_changes(stored_vocabularies(old_folder, old), stored_vocabularies(new_folder, new))
    drift = None
    if (before := read_statistics(old_folder)) and (after := read_statistics(new_folder)):
        columns = [column["name"] for column in old.reading["columns"]]
        drift = measure_drift(list(before.before.values()), list(after.before.values()), columns, {})
    return Difference(list(_feature_changes(old, new)), list(tokens), list(_fitted_changes(old, new)), drift)


def _feature_changes(old: Manifest, new: Manifest) -> Iterator[Change]:
    """A label may be absent, as when scoring, and no model is given a kept column."""
    for name in old.features | new.features:
        before, after = old.features.get(name), new.features.get(name)
        if before and after:
            yield from _changes_in(name, before, after)
        elif only := before or after:
            role = "" if only.role == "feature" else f" ({only.role})"
            yield Change(name, f"{'gone' if before else 'added'}{role}: {feature_type(only)}", only.role == "feature")


def _changes_in(name: str, old: Feature, new: Feature) -> Iterator[Change]:
    matters = old.is_transformed or new.is_transformed
    if old.role != new.role:
        yield Change(name, f"was a {old.role}, is a {new.role}", "feature" in (old.role, new.role))
    if feature_type(old) != feature_type(new):
        is_alike = (old.dtype, old.shape, old.tensor) == (new.dtype, new.shape, new.tensor)
        yield Change(name, f"{feature_type(old)} -> {feature_type(new)}", matters and not is_alike)
    if old.steps and new.steps and _hashes(old) != _hashes(new):
        yield Change(name, "is hashed differently, which renumbers its tokens", True)
    if (old.sources, _step_names(old)) != (new.sources, _step_names(new)):
        yield Change(name, f"{_making(old)} -> {_making(new)}")
    elif changed := [
        text for a, b in zip(old.steps, new.steps, strict=True) for text in _values(a["params"], b["params"])
    ]:
        yield Change(name, ", ".join(changed))


def _hashes(feature: Feature) -> list[Any]:
    return [step["params"] for step in feature.steps if "hash_buckets" in step["params"]]


def _step_names(feature: Feature) -> list[str]:
    return [step["step"] for step in feature.steps]


def _making(feature: Feature) -> str:
    return " > ".join([", ".join(feature.sources), *_step_names(feature)])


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
