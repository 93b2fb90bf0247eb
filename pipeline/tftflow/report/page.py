"""Renders report.html, which is one page with no outside resources, on what a run did to the data.

The page has a card for each feature, with a panel (a chart and a table) for its raw columns and for its values.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

from tftflow.output.manifest import Feature, Manifest
from tftflow.report import panels as report_panels
from tftflow.report import text as report_text
from tftflow.report.panels import Panel, common_axis, make_panel
from tftflow.report.statistics.drift_limits import limits_in
from tftflow.report.statistics.files import ColumnStatistics, Statistics, by_column
from tftflow.report.text import StepText, feature_type, inert, step_texts

_DRAWN_SOURCES = 2  # A feature's further sources get cards of their own.
_NAMED_SOURCES = 8
_SUMMARY_LINES = 50  # the most features, and the most warnings, that a notebook shows


@dataclass(frozen=True, kw_only=True)
class Card:
    """What the page shows of a feature, or of a column that no feature's card draws."""

    name: str
    type: str
    role: str  # empty for a plain feature
    sources: str
    steps: Sequence[StepText]
    panels: Sequence[Panel]
    drift: float | None  # the score, if it is over its limit
    has_missing: bool


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tftflow.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        inert=inert, number=report_text.number, share=report_text.share, verdict=report_text.verdict
    )
    return environment


def render_summary(path: str, manifest: Manifest) -> str:
    """Returns the few lines of HTML that a notebook shows for an output."""
    template = _environment().get_template("summary.html.jinja")
    return template.render(
        path=path,
        manifest=manifest,
        rows=manifest.rows,
        features=list(manifest.features.items())[:_SUMMARY_LINES],
        max_lines=_SUMMARY_LINES,
        step_texts=step_texts,
        feature_type=feature_type,
    )


def render_report(manifest: Manifest, statistics: Statistics | None, fitted: Statistics | None = None) -> str:
    """Returns the page. In transform mode, ``fitted`` is the statistics of the run whose transform was applied."""
    environment = _environment()
    script = environment.get_template("report.js.jinja").render()
    # The page's security policy names this digest, so that no other script may run.
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template("report.html.jinja").render(
        script=script,
        script_digest=script_digest,
        manifest=manifest,
        cards=_CardBuilder(manifest, statistics, fitted).cards(),
        other_fitted=report_text.other_fitted(manifest),
        derived=report_text.derived_columns(manifest),
        has_statistics=statistics is not None,
        drift=sorted((manifest.drift or {}).items(), key=lambda item: -item[1].score),
        limits=limits_in(manifest),
        view_box=f"0 0 {report_panels.WIDTH} {report_panels.HEIGHT}",
    )


class _CardBuilder:
    """Makes the page's cards from a run's manifest and statistics."""

    def __init__(self, manifest: Manifest, statistics: Statistics | None, fitted: Statistics | None) -> None:
        self._manifest = manifest
        self._before = _splits_by_column(statistics.before if statistics else {}, first=manifest.analyzed_splits)
        self._after = _splits_by_column(statistics.after if statistics else {}, first=manifest.analyzed_splits)
        at_fit = _splits_by_column(fitted.before if fitted else {}, first=())
        # An export's reduced statistics hold too little to draw.
        self._at_fit = {name: splits for name, splits in at_fit.items() if not splits[0].is_reduced}
        self._drifted = _scores_over_limit(manifest)
        self._raw_types = {column["name"]: column["type"] for column in manifest.reading.get("columns", [])}

    def cards(self) -> list[Card]:
        """Returns a card for each feature, and then one for each column that none of those draws."""
        features = self._manifest.features
        used = {source for feature in features.values() for source in _sources(feature)}
        drawn = {source for feature in features.values() for source in _sources(feature)[:_DRAWN_SOURCES]}
        column_cards = [self._column_card(name, is_used=name in used) for name in self._before if name not in drawn]
        return [self._feature_card(name) for name in features] + column_cards

    def _feature_card(self, name: str) -> Card:
        feature = self._manifest.features[name]
        sources = _sources(feature)
        panels = []
        for source in sources[:_DRAWN_SOURCES]:
            panels += self._column_panels(source, caption="" if source == name else source)
        return Card(
            name=inert(name),
            type=feature_type(feature),
            role="" if feature.role == "feature" else feature.role,
            sources="" if sources == [name] else _named_sources(sources),
            steps=step_texts(self._manifest, name),
            panels=panels + self._feature_panels(name),
            drift=self._worst_drift([name, *sources]),
            has_missing=self._has_missing(sources),
        )

    def _column_card(self, name: str, *, is_used: bool) -> Card:
        if not is_used:
            role = "unused column"
        elif name in self._raw_types:
            role = "raw column"
        else:
            role = "derived column"
        return Card(
            name=inert(name),
            type=self._raw_types.get(name, ""),
            role=role,
            sources="",
            steps=(),
            panels=self._column_panels(name, caption=""),
            drift=self._worst_drift([name]),
            has_missing=self._has_missing([name]),
        )

    def _feature_panels(self, name: str) -> list[Panel]:
        """Draws the stored column that holds a feature's values, if there are statistics of it."""
        for column in (name, f"{name}$ragged_values", f"{name}$sparse_values"):
            if column in self._after:
                return [make_panel("after", "", self._after[column])]
        return []

    def _column_panels(self, column: str, caption: str) -> list[Panel]:
        """Draws a column as this run read it. In transform mode the fit's column is drawn too, on the same axis."""
        at_fit = self._at_fit.get(column, [])
        current = self._before.get(column, [])
        axis = common_axis([*at_fit, *current]) if at_fit else None
        is_time = self._raw_types.get(column) == "timestamp"
        return [
            make_panel(stage, caption, splits, axis, is_time=is_time)
            for stage, splits in (("fitted", at_fit), ("before", current))
            if splits
        ]

    def _worst_drift(self, columns: Sequence[str]) -> float | None:
        return max((self._drifted[column] for column in columns if column in self._drifted), default=None)

    def _has_missing(self, columns: Sequence[str]) -> bool:
        return any(split.missing for column in columns for split in self._before.get(column, []))


def _splits_by_column(datasets: Mapping[str, Any], first: Sequence[str]) -> dict[str, list[ColumnStatistics]]:
    """Returns each column's statistics by split. The splits in ``first`` lead, and then larger before smaller."""
    names = sorted(datasets, key=lambda name: (name not in first, -datasets[name].num_examples, name))
    return by_column(datasets[name] for name in names)


def _scores_over_limit(manifest: Manifest) -> dict[str, float]:
    """Returns the drift score of each column that is over its limit."""
    limits = limits_in(manifest)
    scores = {}
    for name, drift in (manifest.drift or {}).items():
        limit = limits[name]
        if limit is not None and drift.score > limit:
            scores[name] = drift.score
    return scores


def _sources(feature: Feature) -> list[str]:
    """Returns the columns that a feature's first step takes, and then the raw columns behind those."""
    return list(dict.fromkeys([*feature.columns, *feature.sources]))


def _named_sources(sources: Sequence[str]) -> str:
    text = ", ".join(inert(source, 80) for source in sources[:_NAMED_SOURCES])
    if len(sources) > _NAMED_SOURCES:
        text += f" and {len(sources) - _NAMED_SOURCES:,} more"
    return text
