import datetime

import pytest

from tftflow.config.paths import Placeholders


@pytest.mark.parametrize(
    ("pattern", "older", "newest"),
    [
        ("{latest}", ["1", "9"], "10"),
        ("{latest}", ["009", "10"], "011"),
        ("v{latest}-fit", ["v1.9-fit", "v1.2-fit"], "v1.10-fit"),
        ("{latest}/model", ["9/model", "9-retry/model"], "10/model"),
        ("{latest}", ["2025-12-31", "2026-1-9", "2026-01-10"], "2026-01-10-retry"),
        ("{latest}", ["7", "a10"], "b9"),
    ],
)
def test_latest_orders_runs_of_digits_by_value(tmp_path, pattern, older, newest):
    for name in [*older, newest]:
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "_SUCCESS").touch()
    (tmp_path / pattern.format(latest="z99")).mkdir(parents=True)  # It is not finished.
    placeholders = Placeholders(datetime.date(2026, 1, 1), "run")
    assert placeholders.earlier_output(f"{tmp_path}/{pattern}", ("model",)) == f"{tmp_path}/{newest}"
