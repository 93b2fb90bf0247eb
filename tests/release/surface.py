"""The names that users' scripts, templates and Terraform rely on, read from where users meet them."""

import contextlib
import inspect
import io
import json
import re

import tftflow
from tftflow.cli.main import main


def printed(*argv):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        assert main(list(map(str, argv))) == 0
    return text.getvalue()


def commands():
    """Each command's flags, and each flag's choices."""
    found = {}
    for command in re.findall(r"^  (\w+)  +\w", printed("--help"), re.M):
        heads = re.findall(r"^  (-\S+(?: \S+)*)", printed(command, "--help"), re.M)
        flags = re.findall(r"(--\w+)(?: \{?(\w+(?:[|,]\w+)+))?", "\n".join(heads))
        found[command] = {flag: re.findall(r"\w+", choices) for flag, choices in flags}
    return found


def template_parameters(root):
    parameters = json.loads((root / "templates/metadata.json").read_text())["parameters"]
    return {
        "choices": {it["name"]: [option["value"] for option in it.get("enumOptions", [])] for it in parameters},
        "required": [it["name"] for it in parameters if not it.get("isOptional")],
    }


def terraform(root):
    """`terraform fmt` makes the layout regular. An object's attributes are listed under its variable or output."""
    text = "\n".join(path.read_text() for path in sorted(root.glob("terraform/*.tf")))

    def blocks(kind):
        return dict(re.findall(rf'^{kind} "(\w+)" \{{\n(.*?)^\}}', text, re.M | re.S))

    def attributes(body):
        return re.findall(r"^    (\w+) += ", body.partition("  validation {")[0], re.M)

    return {
        "variables": {name: attributes(body) for name, body in blocks("variable").items()},
        "outputs": {name: attributes(body) for name, body in blocks("output").items()},
        "required": [name for name, body in blocks("variable").items() if not re.search(r"^  default +=", body, re.M)],
    }


def parameters(function):
    return [
        [it.name, it.kind.name, "required" if it.default is it.empty else repr(it.default)]
        for it in inspect.signature(function).parameters.values()
    ]


def functions(out):
    methods = {f"out.{name}": it for name, it in inspect.getmembers(out, inspect.ismethod) if name[0] != "_"}
    return methods | {"load": tftflow.load, "Preprocessor.preprocessing_fn": tftflow.Preprocessor.preprocessing_fn}


def objects(out):
    """One of each kind that `load` gives, for a run in transform mode."""
    return {
        "out": out,
        "feature": next(iter(out.features.values())),
        "split": out.splits["train"],
        "manifest": out.manifest,
        "manifest.rows": out.manifest.rows,
        "manifest.drift": next(iter(out.manifest.drift.values())),
        "TftflowError": tftflow.TftflowError("message"),
    }


def dotted(config, prefix=""):
    """Every key of a config, sections included."""
    for name, value in config.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{name}.")
