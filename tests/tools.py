"""What `make tools` installs."""

import os

import pytest


def absent(what):
    message = f"{what} is not installed; `make tools` installs it"
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(message)
    pytest.skip(message)
