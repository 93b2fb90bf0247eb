"""Print docs/steps.md from the steps' classes. `make docs` saves it."""

import itertools
import json
import sys

from tftflow.features.steps import STEPS, Step
from tftflow.features.steps.base import ANY, NUMBERS, KeepsUnits

HEAD = """\
# Steps

<!-- Written by `make docs` from the classes in pipeline/tftflow/features/steps/. -->

```yaml
price: [{fill: median}, log1p, {bucketize: {num_buckets: 4, epsilon: 0.01}}]
```

A step that TFT has keeps TFT's name, parameters, defaults and results. A bare value, as in `{bucketize: 4}`, is the
first parameter. Parameters in **bold** are required. `key`, `weights` and `labels` name columns. A step takes scalars,
fixed vectors and lists alike unless its row says otherwise. [`out.inverse`](python.md#inverse) undoes some steps, and
passes over those that keep the units. [Configuration](config.md) covers missing values, vocabularies and precision.

The column ONNX says whether [`export_onnx`](onnx.md) converts the step, and when the file then needs
onnxruntime-extensions. Lookups convert, and so does all of [SQL](sql.md) but `LIKE` and `REPLACE` with a column as the
pattern. SQL that measures text, rewrites it by more than `TRIM`, or casts it to a number or a time, needs the
extensions."""

# tests/serving/onnx/test_export.py converts each step, and holds it to this.
NOT_IN_ONNX = ("ngrams", "bag_of_words", "decode_image")
NEED_EXTENSIONS = ("hash_strings", "lower", "regex_replace", "split")
_OOV = "yes; extensions for 2 or more OOV buckets"
IN_ONNX = dict.fromkeys(NOT_IN_ONNX, "no") | dict.fromkeys(NEED_EXTENSIONS, "extensions")
IN_ONNX |= dict.fromkeys(("compute_and_apply_vocabulary", "apply_vocabulary"), _OOV) | {
    "hash_strings": "extensions; no with `key`",
    "split": "yes; extensions without `separator`",
    "cast": "yes; extensions from text to an int",
    "python": "if its operations do",
}


def parameters(step: type[Step]) -> str:
    [first], fields = step.from_bare_value("x"), step.model_fields
    names = sorted(fields, key=lambda name: (name != first, not fields[name].is_required()))
    defaults = {name: fields[name].default for name in names if not fields[name].is_required()}
    texts = (f"`{name}`" if defaults.get(name) is None else f"`{name}: {json.dumps(defaults[name])}`" for name in names)
    return ", ".join(text if name in defaults else f"**{text}**" for name, text in zip(names, texts, strict=True))


def takes(step: type[Step]) -> str:
    types = {ANY: "any type", NUMBERS: "numbers"}.get(step.types, ", ".join(step.types))
    return types if len(step.layouts) == 4 else f"{types}; {', '.join(step.layouts)}"


if __name__ == "__main__":
    print(HEAD)
    for module, steps in itertools.groupby(STEPS.values(), lambda step: sys.modules[step.__module__]):
        print(f"\n## {module.__doc__}\n\n| Step | Gives | Takes | Parameters | Inverse | ONNX |\n{'|---' * 6}|")
        for step in steps:
            inverse = "yes" if step.has_inverse() else "passed over" * issubclass(step, KeepsUnits)
            cells = " ".join(step.__doc__.split()), takes(step), parameters(step), inverse
            print(f"| `{step.name}` | {' | '.join(cells)} | {IN_ONNX.get(step.name, 'yes')} |")
