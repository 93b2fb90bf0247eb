"""report.html: one page, with no outside resources, on what a run did to the data."""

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

_DRAWN_SOURCES = 2  # a feature's further sources get cards of their own
_NAMED_SOURCES = 8
_SUMMARIZED = 50


@dataclass(frozen=True)
class Card:
    """A feature, or a raw column that no feature's card draws."""

    name: str
    type: str
    role: str
    sources: str
    steps: Sequence[StepText]
    panels: Sequence[Panel]
    drift: float | None  # when it is over its limit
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
    """A few lines of HTML, for a notebook."""
    template = _environment().get_template("summary.html.jinja")
    features = list(manifest.features.items())[:_SUMMARIZED]
    return template.render(
        path=path, manifest=manifest, rows=manifest.rows, features=features, most=_SUMMARIZED,
        steps=step_texts, feature_type=feature_type,
    )  # fmt: skip


def render_report(manifest: Manifest, statistics: Statistics | None, fitted: Statistics | None = None) -> str:
    """The page. ``fitted`` is the statistics of the run whose transform was applied, in transform mode."""
    environment = _environment()
    script = environment.get_template("report.js.jinja").render()
    return environment.get_template("report.html.jinja").render(
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),  # no other script may run
        manifest=manifest,
        cards=_Cards(manifest, statistics, fitted).all(),
        other_fitted=report_text.other_fitted(manifest),
        derived=report_text.derived_columns(manifest),
        has_statistics=statistics is not None,
        drift=sorted((manifest.drift or {}).items(), key=lambda item: -item[1].score),
        limits=limits_in(manifest),
        chart=f"0 0 {report_panels.WIDTH} {report_panels.HEIGHT}",
    )


def _columns(datasets: Mapping[str, Any], first: Sequence[str]) -> dict[str, list[ColumnStatistics]]:
    """The splits in ``first`` lead, then the largest."""
    names = sorted(datasets, key=lambda name: (name not in first, -datasets[name].num_examples, name))
    return by_column(datasets[name] for name in names)


def _sources(feature: Feature) -> list[str]:
    return list(dict.fromkeys([*feature.columns, *feature.sources]))


class _Cards:
    def __init__(self, manifest: Manifest, statistics: Statistics | None, fitted: Statistics | None) -> None:
        self._manifest = manifest
        self._before = _columns(statistics.before if statistics else {}, manifest.analyzed_splits)
        self._after = _columns(statistics.after if statistics else {}, manifest.analyzed_splits)
        at_fit = _columns(fitted.before if fitted else {}, ())
        self._fitted = {name: splits for name, splits in at_fit.items() if not splits[0].is_reduced}
        scores = {name: drift.score for name, drift in (manifest.drift or {}).items()}
        limits = limits_in(manifest).items()
        self._drifted = {name: scores[name] for name, limit in limits if limit is not None and scores[name] > limit}
        self._types = {column["name"]: column["type"] for column in manifest.reading.get("columns", [])}

    def all(self) -> list[Card]:
        features = self._manifest.features
        used = {source for feature in features.values() for source in _sources(feature)}
        drawn = {source for feature in features.values() for source in _sources(feature)[:_DRAWN_SOURCES]}
        others = [self._column(name, name in used) for name in self._before if name not in drawn]
        return [self._feature(name) for name in features] + others

    def _feature(self, name: str) -> Card:
        feature = self._manifest.features[name]
        sources = _sources(feature)
        panels = [
            panel
            for source in sources[:_DRAWN_SOURCES]
            for panel in self._raw(source, "" if source == name else source)
        ]
        stored = [key for key in (name, f"{name}$ragged_values", f"{name}$sparse_values") if key in self._after]
        panels += [make_panel("after", "", self._after[key]) for key in stored[:1]]
        named = ", ".join(inert(source, 80) for source in sources[:_NAMED_SOURCES])
        if len(sources) > _NAMED_SOURCES:
            named += f" and {len(sources) - _NAMED_SOURCES:,} more"
        return Card(
            name=inert(name),
            type=feature_type(feature),
            role="" if feature.role == "feature" else feature.role,
            sources="" if sources == [name] else named,
            steps=step_texts(self._manifest, name),
            panels=panels,
            drift=self._drift([name, *sources]),
            has_missing=self._has_missing(sources),
        )

    def _column(self, name: str, used: bool) -> Card:
        return Card(
            name=inert(name),
            type=self._types.get(name, ""),
            role=("raw column" if name in self._types else "derived column") if used else "unused column",
            sources="",
            steps=(),
            panels=self._raw(name, ""),
            drift=self._drift([name]),
            has_missing=self._has_missing([name]),
        )

    def _raw(self, column: str, caption: str) -> list[Panel]:
        """A raw column now and, in transform mode, at fit time, on one axis."""
        stages = {"fitted": self._fitted.get(column, []), "before": self._before.get(column, [])}
        axis = common_axis([*stages["fitted"], *stages["before"]]) if stages["fitted"] else None
        is_time = self._types.get(column) == "timestamp"
        return [make_panel(stage, caption, splits, axis, is_time) for stage, splits in stages.items() if splits]

    def _drift(self, columns: Sequence[str]) -> float | None:
        return max((self._drifted[column] for column in columns if column in self._drifted), default=None)

    def _has_missing(self, columns: Sequence[str]) -> bool:
        return any(split.missing for column in columns for split in self._before.get(column, []))
