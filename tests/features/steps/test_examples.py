"""The example in each step's docstring, which docs/steps.md shows, gives what it says."""

import doctest
import json

import pandas as pd
import pytest

import tftflow
from tftflow.features.recipe.json_schema import config_schema
from tftflow.features.steps import STEPS


@pytest.mark.usefixtures("own_folder")
@pytest.mark.parametrize("name", STEPS)
def test_the_example(name):
    imported = {"pd": pd, "tftflow": tftflow}  # as the page says
    test = doctest.DocTestParser().get_doctest(STEPS[name].example, imported, name, filename=None, lineno=0)
    assert any(f'"{name}"' in line.source for line in test.examples), "its docstring needs a `>>>` example that uses it"
    assert test.examples[-1].want, "the example must show its result"

    report = []
    results = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert not results.failed, "".join(report)


def test_the_schema_has_the_descriptions_without_the_examples():
    schema = json.dumps(config_schema())
    assert "Takes the absolute value." in schema
    assert ">>>" not in schema
