"""Statistics, drift and show on what real jobs wrote."""

import csv
import random

import numpy as np
import pytest

from support import manifest_of, read_examples, run_job
from tftflow.cli.main import main
from tftflow.statistics.files import by_column, read_statistics


def test_a_job_describes_what_it_read_and_what_it_wrote(example):
    run = example("penguins")
    statistics = read_statistics(str(run.output))
    masses = [float(row["body_mass_g"]) for row in run.rows if row["body_mass_g"] != "NA"]
    splits = by_column(statistics.before.values())["body_mass_g"]
    assert sum(split.missing for split in splits) == len(run.rows) - len(masses) == 2
    assert sum(split.numbers.mean * split.values for split in splits) == pytest.approx(sum(masses))

    assert sorted(statistics.after) == ["eval", "train"]
    for split, dataset in statistics.after.items():
        rows = read_examples(run.output, split)
        assert {feature.path.step[0] for feature in dataset.features} == set(rows[0])
        for feature in dataset.features:
            values, stats = np.concatenate([row[feature.path.step[0]] for row in rows]), feature.num_stats
            expected = (values.mean(), values.std(), np.median(values))
            assert (stats.mean, stats.std_dev, stats.median) == pytest.approx(expected, abs=1e-9)


def test_every_example_has_a_report_and_can_be_shown(example_run, capsys):
    capsys.readouterr()
    assert main(["show", str(example_run.output)]) == 0
    text, page = capsys.readouterr().out, (example_run.output / "report.html").read_text(encoding="utf-8")
    assert f"{len(example_run.rows):,} rows read" in text
    assert "First rows of" in text
    assert page.count('<figure class="after"') == len(manifest_of(example_run.output)["features"])


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_half_of_taxi_passes_and_a_shifted_column_fails_the_job(public_data, tmp_path, capsys):
    trips = [
        row
        for file in sorted((public_data / "taxi/csv").iterdir())
        for row in csv.DictReader(file.read_text().splitlines())
    ]
    random.Random(0).shuffle(trips)
    trips = [trip | {"trip_id": f"trip-{index}"} for index, trip in enumerate(trips)]
    old, new = trips[::2], trips[1::2]
    assert run_job(f"--input={write_csv(tmp_path / 'old.csv', old)}", f"--output={tmp_path / 'fit'}") == 0

    def transform(name, rows):
        paths = f"--input={write_csv(tmp_path / f'{name}.csv', rows)}", f"--output={tmp_path / name}"
        return run_job(*paths, f"--transform_fn={tmp_path / 'fit'}", "--on_drift=fail")

    assert transform("same", new) == 0
    drift = manifest_of(tmp_path / "same")["drift"]
    assert set(drift) == set(trips[0])
    assert max(column["score"] for column in drift.values()) < 0.005
    assert '<figure class="fitted"' in (tmp_path / "same/report.html").read_text(encoding="utf-8")

    capsys.readouterr()
    assert transform("shifted", [trip | {"fare": float(trip["fare"]) + 2} for trip in new]) == 1
    message = " ".join(capsys.readouterr().err.split())
    assert "1 column has drifted from the fitted data by more than 0.1: 'fare'" in message
    assert not (tmp_path / "shifted/_SUCCESS").exists()
