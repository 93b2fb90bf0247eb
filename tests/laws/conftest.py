import functools

import pytest

from laws.generator import SEEDS, draw_case
from laws.trial import Trial


@pytest.fixture(scope="session")
def trial_of(tmp_path_factory):
    """Gives a seed's trial. It is made once, so that the four laws share its jobs."""
    return functools.cache(lambda seed: Trial(draw_case(seed), tmp_path_factory.mktemp(f"seed{seed}-")))


@pytest.fixture(params=SEEDS, ids="seed{}".format)
def trial(request, trial_of):
    trial = trial_of(request.param)
    print("The case has:", ", ".join(sorted(trial.case.ingredients)))
    return trial
