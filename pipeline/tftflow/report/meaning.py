"""Whether a feature of two outputs means the same: all that makes it, but for fitted scales and what tables hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tftflow.columns.read_spec import ReadSpec
from tftflow.features.recipe.lineage import ColumnNode, EventNode, FeatureNode, Lineage, Node, Via, WindowNode
from tftflow.output.earlier_releases import stored_read_spec
from tftflow.output.manifest import Feature, Manifest
from tftflow.output.saved_lineage import fitted_lineage
from tftflow.report.text import brief, feature_type

# What these decide is compared by itself: the tokens, and the code.
_NO_MEANING = (
    *("top_k", "frequency_threshold", "file", "file_format", "store_frequency"),
    *("vocab_filename", "key_vocabulary_filename", "shared", "function"),
)


@dataclass(frozen=True)
class Meanings:
    """Says how the columns behind an output's features are computed, looked up or read."""

    manifest: Manifest
    lineage: Lineage
    read_spec: ReadSpec

    @staticmethod
    def of(manifest: Manifest) -> Meanings:
        return Meanings(manifest, fitted_lineage(manifest), stored_read_spec(manifest.reading))

    def of_columns_behind(self, name: str) -> dict[str, str]:
        feature = self.manifest.features[name]
        starts: list[Node] = [*map(self.lineage.node_of, [*feature.columns, *feature.sources]), FeatureNode(name)]
        if feature.is_transformed and not feature.reads:  # User code may read any computed column.
            starts += map(ColumnNode, self.manifest.computed)
        # How a history matches its events is told with each of its columns, so the walk ends at those.
        reached = self.lineage.behind(starts, Via.ALL, lambda node: isinstance(node, EventNode | WindowNode))
        meanings = {}
        for node in reached:
            if isinstance(node, EventNode):
                meanings[f"{node.history}.{node.name}"] = self._of_events(node.history)
            elif isinstance(node, ColumnNode) and (meaning := self._of_column(node.name)):
                meanings[node.name] = meaning
        return meanings

    def _of_column(self, name: str) -> str | None:
        if name in self.manifest.computed:
            from tftflow.features.sql import normal_form

            return normal_form(self.manifest.computed[name])
        if name in self.lineage.looked_up:
            keys = self.manifest.lookups[name.partition(".")[0]].on
            return "looked up by " + ", ".join(f"{ours} = {theirs}" for ours, theirs in keys.items())
        column = next((column for column in self.read_spec.columns if column.name == name), None)
        return _reading(column.type, self.read_spec) if column else None

    def _of_events(self, name: str) -> str:
        history = self.manifest.history[name]
        how = history.model_dump(include={"by", "time", "known_at", "ties"}) | {"order_by": history.order_by or []}
        return f"of events with {how}" + "".join(f", {column} = {sql}" for column, sql in history.computed.items())


def meaning_changes(
    name: str, old_meanings: Meanings, new_meanings: Meanings, is_same_graph: bool
) -> Iterator[tuple[str, bool]]:
    """Each change, and whether a model would be given something other than it learnt from."""
    old, new = old_meanings.manifest, new_meanings.manifest
    before, after = old.features[name], new.features[name]
    matters = before.is_transformed or after.is_transformed
    if before.role != after.role:
        yield f"was a {before.role}, is a {after.role}", "feature" in (before.role, after.role)
    if feature_type(before) != feature_type(after):
        yield f"{feature_type(before)} -> {feature_type(after)}", matters
    if _making(before) != _making(after):
        yield f"{_making(before)} -> {_making(after)}", matters
    else:
        for a, b in zip(before.steps, after.steps, strict=True):
            yield from _parameter_changes(a["step"], a["params"], b["params"])
    if not is_same_graph and (code := _code_change(before, old, after, new)):
        yield code, True
    was, now = old_meanings.of_columns_behind(name), new_meanings.of_columns_behind(name)
    for column in (column for column in was if now.get(column, was[column]) != was[column]):
        yield f"{column} was {was[column]:.200}, and is {now[column]:.200}", matters


def _making(feature: Feature) -> str:
    reads = (one if isinstance(one, str) else f"feature {one['feature']}" for one in feature.reads or feature.sources)
    return " > ".join([", ".join(reads), *(step["step"] for step in feature.steps)])


def _parameter_changes(step: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    for key in (key for key in old if key in new and old[key] != new[key]):
        before, after = brief(old[key]), brief(new[key])
        change = "changed slightly, or further on" if before == after else f"{before} -> {after}"
        yield f"{step}: {key} {change}", key not in _NO_MEANING


def _code_change(before: Feature, old: Manifest, after: Feature, new: Manifest) -> str | None:
    def digests(feature: Feature, manifest: Manifest) -> list[str | None]:
        if feature.is_transformed and not feature.steps and not feature.reads and _has_module(manifest):
            return [manifest.code.get("")]
        return [manifest.code.get(step["params"]["function"]) for step in feature.steps if step["step"] == "python"]

    was, now = digests(before, old), digests(after, new)
    if None in (*was, *now):
        return "comes from code of which an output has no record, so it may have changed"
    return "its code changed" if was != now else None


def _has_module(manifest: Manifest) -> bool:
    """Or a graph that was applied without its config, of which the same holds."""
    given = manifest.config["preprocessing"]
    return bool(manifest.code.get("") or given.get("module_file") or given.get("fn") or not _has_config(manifest))


def _has_config(manifest: Manifest) -> bool:
    return manifest.mode not in ("transform", "predict") or any(
        one.steps or one.reads for one in manifest.features.values()
    )


def _reading(kind: str, read_spec: ReadSpec) -> str:
    """Whole numbers and fractions are the same to a step that takes both."""
    facts = ["a number" if kind in ("int", "float") else f"a {kind}"]
    return ", ".join([*facts, *(f"missing as {word!r}" for word in sorted(read_spec.null_values or ()))])
