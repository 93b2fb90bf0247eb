"""Law 2: a day's job writes for its rows what one job on that day and all earlier ones would, or is refused."""

import pytest

from laws.generator import LAST_FITTED_DAY, TODAY
from laws.trial import assert_same_features, rows_of_days

pytestmark = pytest.mark.job


def test_a_later_day_gives_what_one_job_on_all_days_gives(trial):
    if trial.fit.refusal:
        return
    expected = rows_of_days(trial.whole.rows, trial.case, [TODAY])
    for name, (day, job) in trial.daily_jobs().items():
        if day == TODAY and not job.refusal:
            assert_same_features(job.rows, expected, trial.features, name)


def test_a_day_that_the_fit_covered_gives_what_the_fit_wrote(trial):
    if trial.fit.refusal or trial.covered_day.refusal:
        return
    expected = rows_of_days(trial.fit.rows, trial.case, [LAST_FITTED_DAY])
    assert_same_features(trial.covered_day.rows, expected, trial.features, "the covered day")
