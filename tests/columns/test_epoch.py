"""A time as float64 seconds, in the reader."""

import numpy as np
import pytest

from tftflow.columns import epoch

DRAW = np.random.default_rng(0)
NEAR = np.append(DRAW.integers(-(2**33) * 10**6, 2**33 * 10**6, 5000), np.arange(-2000, 2000) * 499)
SECONDS = DRAW.integers(-62_135_596_800, epoch.LAST_SECOND, 5000) * 10**6


@pytest.mark.parametrize("micros", [NEAR, SECONDS + DRAW.integers(0, 1000, 5000) * 1000, SECONDS + 999_999])
def test_a_time_comes_back(micros):
    assert epoch.micros_of(epoch.seconds_of(micros)).tolist() == micros.tolist()


def test_seconds_are_the_nearest_float_within_their_second():
    assert epoch.seconds_of(NEAR).tolist() == [count / 10**6 for count in NEAR.tolist()]
    far = SECONDS + DRAW.integers(999_900, 10**6, 5000)
    assert (np.floor(epoch.seconds_of(far)) == far // 10**6).all()
    assert np.abs(epoch.micros_of(epoch.seconds_of(far)) - far).max() <= 46
