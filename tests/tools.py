"""What `make tools` installs."""

import os

import pytest


def absent(what, command="make tools"):
    message = f"{what} is not installed; `{command}` installs it"
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(message)
    pytest.skip(message)
