"""Print docs/steps.md from the step table. `make docs` saves it."""

import itertools
import json

from tftflow.steps.step_types import REQUIRED, Param, StepType
from tftflow.steps.table import ANY, NUMBERS, STEPS

HEAD = """\
# Steps

<!-- Written by `make docs` from pipeline/tftflow/config/steps.py. -->

A step that TFT has keeps TFT's name, parameters, defaults and results. Write a step as `log1p` or as
`{bucketize: {num_buckets: 4}}`; a bare value, as in `{bucketize: 4}`, is the first parameter. Parameters in **bold**
are required. `key`, `weights` and `labels` name raw columns. A step takes scalars, fixed vectors and lists alike
unless its row says otherwise. [Configuration](config.md) covers missing values, vocabularies and precision."""


def parameter(param: Param) -> str:
    if param.default is REQUIRED:
        return f"**`{param.name}`**"
    return f"`{param.name}`" if param.default is None else f"`{param.name}: {json.dumps(param.default)}`"


def takes(step: StepType) -> str:
    types = {ANY: "any type", NUMBERS: "numbers"}.get(step.types, ", ".join(step.types))
    return types if len(step.layouts) == 4 else f"{types}; {', '.join(step.layouts)}"


if __name__ == "__main__":
    print(HEAD)
    for group, steps in itertools.groupby(STEPS.values(), lambda step: step.group):
        print(f"\n## {group}\n\n| Step | Gives | Takes | Parameters |\n|---|---|---|---|")
        for step in steps:
            print(f"| `{step.name}` | {step.help} | {takes(step)} | {', '.join(map(parameter, step.params))} |")
