"""Puts most cases of a long parametrized test into the slow set."""

import pytest


def slow_except(cases, quicker):
    """The cases as parameters. Those that are not among ``quicker`` have the marker `slow`."""
    cases = list(cases)
    assert all(case in cases for case in quicker), "a case that is named is no longer there"
    return [pytest.param(case, marks=() if case in quicker else pytest.mark.slow) for case in cases]
