"""Fit a TensorFlow Transform on files, and use the result. Only the names in ``__all__`` are public."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tftflow.errors import TftflowError
from tftflow.preprocessor import Preprocessor
from tftflow.version import __version__

if TYPE_CHECKING:
    from tftflow.serving.output import Output

__all__ = ["Preprocessor", "TftflowError", "__version__", "load"]


def load(path: str | os.PathLike[str]) -> Output:
    """Open a finished run's folder, local or on gs://."""
    from tftflow.serving.output import Output

    return Output(os.fsdecode(path))
