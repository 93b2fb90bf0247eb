"""What `make test-slow` installs."""

import os

import pytest


def absent(what, command="make test-slow"):
    message = f"{what} is not installed; `{command}` installs it"
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(message)
    pytest.skip(message)
