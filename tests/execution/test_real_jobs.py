"""Statistics, drift and show on what real jobs wrote."""

import numpy as np
import pytest

from support import manifest_of, read_examples
from tftflow.cli.main import main
from tftflow.report.statistics.files import by_column, read_statistics

pytestmark = pytest.mark.job


def test_a_job_describes_what_it_read_and_what_it_wrote(example):
    run = example("penguins")
    statistics = read_statistics(str(run.output))
    masses = [float(row["body_mass_g"]) for row in run.rows if row["body_mass_g"] != "NA"]
    splits = by_column(statistics.before.values())["body_mass_g"]
    assert sum(split.missing for split in splits) == len(run.rows) - len(masses) == 2
    assert sum(split.numbers.mean * split.values for split in splits) == pytest.approx(sum(masses))

    assert sorted(statistics.after) == ["eval", "train"]
    for split, dataset in statistics.after.items():
        rows = [row | {"sex$ids": np.flatnonzero(row["sex"])} for row in read_examples(run.output, split)]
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
