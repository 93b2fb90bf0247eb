"""Collects the mistakes of a request, so that one refusal names them all."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tftflow.errors import TftflowError

Result = TypeVar("Result")


class Mistakes(list[TftflowError]):
    """The mistakes that have been found so far."""

    def attempt(self, step: Callable[[], Result]) -> Result | None:
        """Returns the step's result. If the step is refused, collects its mistake and returns None."""
        try:
            return step()
        except TftflowError as error:
            self.append(error)
        except OSError as error:
            self.append(TftflowError(f"Cannot read {error.filename or 'a file'}: {error.strerror or error}."))
        return None
