"""A finished run's graph of what reads what, from its manifest alone."""

from __future__ import annotations

from dataclasses import replace

from tftflow.config.settings import CheckSettings
from tftflow.features.recipe.derived import matched_column
from tftflow.features.recipe.lineage import FeatureLinks, FeatureNode, HistoryLinks, Lineage, sql_reads
from tftflow.features.steps import Step
from tftflow.input.randomness import condition_column
from tftflow.output.manifest import Feature, Manifest


def fitted_lineage(manifest: Manifest) -> Lineage:
    """Returns the lineage of a run's columns, histories, checks and features."""
    checks = map(CheckSettings.model_validate, manifest.config.get("checks", ()))
    conditions = {condition_column(check.expect): check.expect for check in checks if check.expect}
    looked_up = {
        column: tuple(table.on)
        for name, table in manifest.lookups.items()
        for column in [matched_column(name), *(f"{name}.{table_column}" for table_column in table.columns)]
    }
    histories = {
        name: HistoryLinks(
            by=entry.by,
            time=entry.time,
            known_at=entry.known_at,
            order_by=entry.order_by,
            is_own=entry.own,
            computed=sql_reads(entry.computed),
        )
        for name, entry in manifest.history.items()
    }
    lineage = Lineage(sql_reads(manifest.computed | conditions), looked_up, histories=histories)
    return replace(lineage, features={name: _links(feature, lineage) for name, feature in manifest.features.items()})


def _links(feature: Feature, lineage: Lineage) -> FeatureLinks:
    """Returns what a feature reads. For a feature of user code, the manifest has only the raw columns behind it."""
    sources = [
        lineage.node_of(source) if isinstance(source, str) else FeatureNode(source["feature"])
        for source in feature.reads or feature.sources
    ]
    return FeatureLinks(sources, [Step.from_entry(entry) for entry in feature.steps])
