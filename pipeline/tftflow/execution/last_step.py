"""The graph's last step: the checks of the rows, the manifest, the report and _SUCCESS."""

from __future__ import annotations

import datetime
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tftflow.columns.kinds import Column
from tftflow.columns.read_spec import InputFile, ReadSpec
from tftflow.columns.schema import raw_schema, with_decimal_text
from tftflow.columns.tfxio import tensor_columns
from tftflow.config.names import safe_names
from tftflow.config.settings import Settings
from tftflow.errors import JobFailure, failing_clearly, listed
from tftflow.execution.read.accounting import RowAccount
from tftflow.execution.read.pins import Pinned, check_unchanged
from tftflow.execution.read.row_limits import RowLimits
from tftflow.execution.spill import Staged
from tftflow.execution.write.last_pass import Written
from tftflow.features.history.definition import History, served_spec
from tftflow.features.history.matching import Tally
from tftflow.features.recipe.derived import Derived
from tftflow.features.recipe.gaps import Remedy, gaps_message
from tftflow.formats.shards import ShardSpec
from tftflow.input.selection import Selection
from tftflow.output.integrity import checksums
from tftflow.output.layout import RAW_METADATA, REJECTED, REPORT, TRANSFORMED_METADATA
from tftflow.output.manifest import CacheUse, ColumnDrift, Feature, FittedRows, HistoryEntry, Manifest, RowCounts, Split
from tftflow.output.publishing import already_published, lay_out, publish
from tftflow.output.saved_histories import history_entry
from tftflow.output.saved_lookups import store_lookups
from tftflow.output.staging import Staging
from tftflow.plan.drift import DriftPlan
from tftflow.plan.fitted_rows import repeated_rows_message, with_samples
from tftflow.plan.job_spec import Plan
from tftflow.report.page import render_report
from tftflow.report.statistics.checks import Checks
from tftflow.report.statistics.drift import drift_message, measure_drift, without_missing
from tftflow.report.statistics.drift_limits import drifting_inputs, own_limits, read_by_calendar_only, usual_limit
from tftflow.report.statistics.feature_drift import StandIns, unbiased, window_features, with_feature_drift
from tftflow.report.statistics.files import Statistics, write_statistics
from tftflow.report.statistics.gap_drift import gap_limits, gap_warnings, with_gap_drift
from tftflow.system import storage
from tftflow.transform.application import Findings
from tftflow.transform.known_labels import with_gaps
from tftflow.transform.schemas import GraphInfo, schema_of, write_schema
from tftflow.version import versions

_ADVICE = {
    "check": "Correct the input or the check, or give the check `action: warn`.",
    "drift": "To publish despite drift, use --on_drift=warn.",
}


class _Alarm(NamedTuple):
    kind: str
    message: str
    action: str


@dataclass(frozen=True)
class Finisher:
    """What the last step needs of the plan, which itself holds a sample of the input and stays behind."""

    settings: Settings
    run_date: datetime.date
    files: Staged[tuple[InputFile, ...]]
    read_spec: ReadSpec
    derived: Derived
    selection: Selection
    shards: ShardSpec
    checks: Checks
    limits: RowLimits
    pins: tuple[Pinned, ...]  # what is read last, or by no block
    scratch: str
    warnings: tuple[str, ...]
    drift_plan: DriftPlan | None
    code: dict[str, str]  # as in Manifest
    histories: tuple[tuple[History, HistoryEntry | None], ...]  # each with the fit's entry, in transform mode
    fitted_rows: Staged[FittedRows | None]
    gap_remedies: dict[str, Remedy]  # for the features that this job fits

    @classmethod
    def of(cls, plan: Plan, limits: RowLimits, scratch: str) -> Finisher:
        job_spec = plan.job_spec
        assert job_spec is not None
        saved_fit, drift = job_spec.saved_fit, job_spec.drift
        source, warnings = job_spec.source, tuple(plan.warnings)
        pins: tuple[Pinned, ...] = (*job_spec.derived.files, *(saved_fit.pins if saved_fit and drift else ()))
        remedies = {}
        if recipe := job_spec.recipe:
            remedies = {name: Remedy.of(chain, recipe, plan.settings) for name, chain in recipe.chains.items()}
        return cls(
            plan.settings, plan.run_date, Staged(source.files, scratch), source.read_spec, job_spec.derived,
            job_spec.selection, job_spec.shards, job_spec.checks, limits, pins, scratch, warnings, drift,
            job_spec.code_digests, tuple((one.history, one.fitted) for one in job_spec.histories),
            Staged(job_spec.fitted_rows, scratch), remedies,
        )  # fmt: skip

    @property
    def _staging(self) -> Staging:
        return self.limits.staging

    @property
    def _served(self) -> ReadSpec:
        return served_spec(self.read_spec, (history for history, _ in self.histories))

    def finish(self, fit: GraphInfo, account: RowAccount, applied: Written | None, *tallies: Any) -> None:
        if not already_published(self._staging):
            check_unchanged([*self.pins, *(file for file in self.files.get() if not file.size)])
            self.limits.check(account)
            self._refuse_repeated_rows(account)
            with failing_clearly(), self._staging.explaining_errors():
                self._publish(fit, account, applied, tallies)
        storage.delete_tree(self.scratch)

    def _refuse_repeated_rows(self, account: RowAccount) -> None:
        finder = self.selection.repeat_finder
        if finder and (files := finder.repeating_files(account.fitted_matches)):
            raise JobFailure.of(repeated_rows_message(files, finder.hasher.columns))

    def _fitted_rows(self, account: RowAccount) -> FittedRows | None:
        record, hashers = self.fitted_rows.get(), self.selection.row_hashers
        return with_samples(record, hashers, account.row_samples) if record and hashers else record

    def _publish(self, fit: GraphInfo, account: RowAccount, applied: Written | None, tallies: Sequence[Tally]) -> None:
        folder, written = self._staging.folder, None if self.settings.mode == "analyze" else applied
        features = self._features(fit, written)
        write_schema(storage.join(folder, TRANSFORMED_METADATA), schema_of(features, fit.schema), fit.asset_map)
        write_schema(storage.join(folder, RAW_METADATA), self._raw_schema(fit))
        gaps_as_zero = dict(sorted((+applied.findings.gaps_as_zero).items())) if applied else {}
        failures = [*(self._failures(written.findings) if written else ()), *self._gap_failures(gaps_as_zero)]
        if failures:
            raise JobFailure.of("\n".join(failures), blames_data=True)
        names = self.selection.split_names
        named = lay_out(
            self._staging, self.shards, written.shards if written else [], names if written else (), features
        )
        splits = named.splits if written else {name: Split(rows=account.rows[name]) for name in names}
        if Counter({name: split.rows for name, split in splits.items()}) != account.rows:
            raise JobFailure.of("The input changed while the job was reading it. Run it again once it is complete.")

        statistics = fitted = drift = None
        if self.settings.output.statistics:
            statistics = Statistics(account.sketches.protos(), self._written_statistics(applied) if applied else {})
            write_statistics(folder, statistics)
            if written and self.drift_plan and (fitted := self.drift_plan.fitted_statistics()):
                drift = self._drift(fit, written, fitted, statistics, self.drift_plan.stand_ins)
        warnings = [*self.warnings, *sorted(account.warnings), *fit.warnings, *self._warnings(fit, account, written)]
        warnings += gap_warnings(gaps_as_zero)
        counted = [(*pair, tally) for pair, tally in zip(self.histories, tallies, strict=True)]
        warnings += [
            f"{tally.rejected:,} bad events of the history {one.name!r} were left out, such as {tally.bad_row}."
            for one, _, tally in counted
            if tally.rejected
        ]
        warnings += [
            f"The input has no labels, but its {one.known_at!r} says that some were known in time for later rows. The "
            f"windows of the history {one.name!r} take those labels as missing."
            for one, _, tally in counted
            if tally.saw_unlabelled
        ]
        history = {one.name: history_entry(one, tally, entry) for one, entry, tally in counted}
        manifest = self._manifest(fit, account, features, splits, drift, warnings).model_copy(
            update={"history": history, "gaps_as_zero": gaps_as_zero}
        )
        manifest, alarms = self._judged(manifest, fit, account)
        report = storage.join(folder, REPORT)
        storage.write_bytes(report, render_report(manifest, statistics, fitted).encode(errors="backslashreplace"))
        for alarm in alarms:
            logging.getLogger(__name__).warning("tftflow %s: %s", alarm.kind, alarm.message)  # for Terraform's alerts
        if fatal := [alarm for alarm in alarms if alarm.action == "fail"]:
            advice = dict.fromkeys(_ADVICE[alarm.kind] for alarm in fatal)
            lines = [*(alarm.message for alarm in fatal), " ".join([f"See {report}.", *advice])]
            raise JobFailure.of("\n".join(lines), blames_data=True)
        publish(self._staging, named, manifest, self.settings.output.overwrite)

    def _judged(self, manifest: Manifest, fit: GraphInfo, account: RowAccount) -> tuple[Manifest, list[_Alarm]]:
        """With the verdicts of the checks and of drift."""
        results = self.checks.results(account.checked, account.failures, account.repeats)
        alarms = [_Alarm("check", text, one.action) for text, one in self.checks.messages(account.checked, results)]
        manifest = manifest.model_copy(update={"drift": with_gap_drift(manifest)})
        drift, given = manifest.drift or {}, self.settings.drift
        calendar_only = read_by_calendar_only(fit.features, self.derived) if drift else ()
        windows = window_features(self.drift_plan.manifest) if self.drift_plan else ()
        inputs = {*drifting_inputs(manifest, fit.features, self.derived), *windows}
        limits = own_limits(given, drift, inputs, calendar_only)
        limits |= gap_limits(manifest.gaps_as_zero, fit.features, given)
        if drifted := drift_message(drift, usual_limit(given.max), limits):
            if given.action == "fail":  # A job that fails prints no warnings.
                drifted = "\n".join([drifted, *gap_warnings(manifest.gaps_as_zero)])
            alarms.append(_Alarm("drift", drifted, given.action))
        warnings = [*manifest.warnings, *self._unmeasured(drift, limits), *(alarm.message for alarm in alarms)]
        return manifest.model_copy(update={"checks": results, "drift_limits": limits, "warnings": warnings}), alarms

    def _unmeasured(self, drift: Mapping[str, ColumnDrift], limits: Mapping[str, float | None]) -> Iterator[str]:
        """Warns of the columns that have a limit, and of whose distribution the export could keep nothing."""
        withheld = self.drift_plan.withheld if self.drift_plan else ()
        limited = [name for name in withheld if name in drift and limits.get(name, 1) is not None]
        if names := [name for name in limited if drift[name].distribution is None and not drift[name].missing]:
            yield (
                f"A change in the distribution of {listed(names)} would go unnoticed. The export holds none of the "
                "values, and no statistics of a feature that could stand in for them."
            )

    def _written_statistics(self, written: Written) -> dict[str, Any]:
        """A fit also records the ids of its hot vectors, for the drift of later runs."""
        datasets = written.sketches.protos()
        if not self.settings.applies_a_fit:
            for split, ids in written.watched.protos().items():
                datasets[split].features.extend(ids.features)
        return datasets

    def _features(self, fit: GraphInfo, written: Written | None) -> dict[str, Feature]:
        columns = {column.name: column for column in self.read_spec.columns} | self.derived.columns
        gaps = written.findings.gaps if written else Counter[str]()
        features = {name: with_gaps(feature) if gaps[name] else feature for name, feature in fit.written.items()}
        for name in self.settings.keep:
            features[name] = _kept(columns[name], written is not None and not gaps[name], self.shards)
        if weight_name := self.selection.weighting.name:
            weight = Feature(dtype="float32", shape=[], tensor="dense", role="weight", safe_name="")
            features[weight_name] = with_gaps(weight) if gaps[weight_name] else weight
        safe = safe_names(features)
        return {name: feature.model_copy(update={"safe_name": safe[name]}) for name, feature in features.items()}

    def _inputs(self, fit: GraphInfo) -> list[str]:
        """The raw columns that the outputs are computed from."""
        made_of = tensor_columns(self.read_spec) if self.read_spec.schema else {}
        tensors = dict.fromkeys(source for feature in fit.features.values() for source in feature.sources)
        used = {column for tensor in tensors for column in made_of.get(tensor, [tensor])}
        return [name for name in self._served.names if name in used]

    def _raw_schema(self, fit: GraphInfo) -> Any:
        """A config takes plain columns, even those that a given schema joins into one tensor."""
        sources = {source for feature in fit.features.values() for source in feature.sources}
        is_described = self.read_spec.schema is None or sources <= tensor_columns(self.read_spec).keys()
        schema = raw_schema(self._served if is_described else replace(self._served, schema=None))
        return with_decimal_text(schema, self._served.doubles)

    def _drift(
        self, fit: GraphInfo, written: Written, fitted: Statistics, current: Statistics, stand_ins: StandIns
    ) -> dict[str, ColumnDrift]:
        unseen: dict[str, float] = {}
        for name, count in written.findings.looked_up.items():
            at_fit = (fit.fitted.get(name) or [{}])[-1].get("unseen_share")
            if count and at_fit is not None:
                column = fit.features[name].sources[0]
                unseen[column] = max(unseen.get(column, 0), written.findings.unseen[name] / count - at_fit)
        columns = {*self.read_spec.names, *self.settings.drift.columns}
        drift = measure_drift(list(fitted.before.values()), list(current.before.values()), columns, unseen)
        watched = unbiased(written.watched.protos(), self.settings.model_dump(include={"sample"})["sample"])
        drift = with_feature_drift(drift, stand_ins, fit.features, fitted.after, watched)
        labels = self.selection.optional_labels.columns
        return drift | {name: without_missing(drift[name]) for name in labels if name in drift}

    def _failures(self, found: Findings) -> Iterator[str]:
        for observation, rows in sorted(found.observations.items()):
            yield from observation.failures(rows)
        for name in (+found.not_finite).keys() - (+found.finite).keys() if self.selection.analyze else ():
            yield (
                f"Every value of the output {name!r} is NaN or infinite. Replace what causes that, such as the "
                "logarithm of 0, with tf.where before any analyzer reads it."
            )

    def _gap_failures(self, gaps_as_zero: Mapping[str, int]) -> Iterator[str]:
        """A fit that meets a gap beyond its sample knows of it, and so does not publish it as 0."""
        causes = {
            name: f"it has a gap in {gaps_as_zero[name]:,} of the rows"
            for name, remedy in self.gap_remedies.items()
            if name in gaps_as_zero and not remedy.is_default
        }
        if causes:
            yield gaps_message(causes, self.gap_remedies)

    def _warnings(self, fit: GraphInfo, account: RowAccount, written: Written | None) -> Iterator[str]:
        for name in self.selection.split_names:
            if not account.rows[name]:
                yield f"The split {name!r} has no rows."
        for name in self.derived.lookups:
            if not account.matched(name):
                yield f"No row has a key of the lookup {name!r}, so its columns are all missing. Check `on`."
        if account.rejected:
            yield f"{account.rejected:,} bad rows were left out; they are in {REJECTED}/."
        for name, count in sorted(account.gaps.items()):
            yield f"{count:,} missing values in the lists of {name!r} were left out, so the later ones moved up."
        for name in self._inputs(fit) if self.selection.analyze else ():
            if (
                name in self.derived.raw
                and not account.present[name]
                and not any(text.startswith(f"{name!r} is wholly") for text in fit.warnings)
            ):
                yield f"{name!r} is wholly missing in the fitted rows."
        for name, count in written.findings.unseen.items() if written else ():
            if count and fit.features[name].role == "label":
                yield (
                    f"The label {name!r} has a value that the fit never saw in {count:,} rows. "
                    "Its id there is that of an unseen token, by default -1."
                )
        for name, count in (+written.findings.new_classes).items() if written else ():
            yield f"The label {name!r} has a class that the fit never saw in {count:,} rows, and is written as missing."
        for name, count in (+written.findings.not_finite).items() if written else ():
            yield f"The code gives NaN or an infinity for {count:,} values of {name!r}, and they are written so."
        for observation, rows in sorted(written.findings.observations.items()) if written else ():
            yield from observation.warnings(rows)

    def _manifest(
        self,
        fit: GraphInfo,
        account: RowAccount,
        features: Mapping[str, Feature],
        splits: Mapping[str, Split],
        drift: dict[str, ColumnDrift] | None,
        warnings: list[str],
    ) -> Manifest:
        matched = {name: account.matched(name) for name in self.derived.lookups}
        read, files = fit.files_read, self.files.get()
        filled = sum(file.size > 0 for file in files)
        lookups = store_lookups(self._staging.folder, self.derived.lookups, matched)
        return Manifest(
            run_id=self._staging.run_id,
            created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            run_date=self.run_date.isoformat(),
            mode=self.settings.mode,
            rows=RowCounts(
                read=account.read, written=account.rows.total(), rejected=account.rejected, filtered=account.filtered
            ),
            splits=dict(splits),
            analyzed_splits=list(self.selection.analyze),
            output_format=self.shards.format,
            compression=self.shards.compression,
            config=self.settings.model_dump(mode="json", by_alias=True),
            input_files=[{"path": file.name, "size": file.size, "split": file.split} for file in files],
            reading=self.read_spec.to_json(),
            input_names=safe_names(self._inputs(fit)),
            computed=self.settings.columns,
            lookups=lookups,
            code=self.code,
            checksums=checksums(self._staging.folder),
            features=dict(features),
            fitted=fit.fitted,
            fitted_rows=self._fitted_rows(account),
            class_weights=fit.class_weights,
            drift=drift,
            cache=None if read is None else CacheUse(files_reused=filled - read, files_read=read),
            rejected_sample=account.bad_rows,
            warnings=list(dict.fromkeys(warnings)),
            versions=versions(),
        )


def _kept(column: Column, is_complete: bool, shards: ShardSpec) -> Feature:
    """Dense when it has a fixed shape and no row lacks it."""
    is_dense = is_complete and not column.is_variable
    is_narrowed = column.is_float64 and shards.output_format.holds_examples
    is_decimal = is_narrowed and column.name in shards.text_columns
    return Feature.model_validate(
        {
            "dtype": "string" if is_decimal else "float32" if is_narrowed else column.dtype,
            "decimal": is_decimal,
            "shape": list(column.shape) if is_dense or column.is_variable or column.is_scalar else [None],
            "tensor": "dense" if is_dense else "ragged" if column.shape == (None, None) else "sparse",
            "role": "keep",
            "sources": [column.name],
            "safe_name": "",
        }
    )
