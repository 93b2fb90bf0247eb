"""The changelog's upgrade steps, as a user would take them on a copy of a pinned config."""

import json
import re

from tftflow.config.document import parse_document, read_document
from tftflow.config.request import parse_request
from tftflow.errors import TftflowError
from tftflow.plan.planning import make_plan


def fill_gaps_with_zero(path):
    """Pastes the refusal's lines into the config, with `{fill: 0}` for the old values. Gives the features' names."""
    try:
        make_plan(parse_request([f"--config={path}"]), "preview")
    except TftflowError as error:
        assert "would be written as 0" in error.message
        lines = "".join(re.findall(r"^  \S.*\n", error.message, re.MULTILINE))
        lines = re.sub(r"\{fill: \w+\}(?=\]\}?  #)", "{fill: 0}", lines)
        filled = parse_document(f"features:\n{lines}", "the refusal").content["features"]
        config = read_document(str(path)).content
        path.write_text(json.dumps(config | {"features": config.get("features", {}) | filled}))
        return list(filled)
    return []


def with_settings(path, settings):
    """Adds settings to sections of the config, as the steps that keep each row in its split do."""
    config = read_document(str(path)).content
    path.write_text(json.dumps(config | {section: config[section] | added for section, added in settings.items()}))
