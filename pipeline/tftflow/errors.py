"""Errors that are the user's to fix. Each says what, where and how, and is shown without a traceback."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator, Sequence

ConfigKey = tuple[str | int, ...]

_TAGGED_MESSAGE = re.compile(r"<tftflow( data)?>(.*?)</tftflow>", re.DOTALL)


class TftflowError(Exception):
    """A mistake in the flags, the config, the input or a stored result.

    ``key`` is the config entry at fault, such as ``("input", "types", "zip")``; the command line turns it into a
    file and line, or a flag.
    """

    def __init__(self, message: str, key: ConfigKey = ()) -> None:
        super().__init__(message)
        self.message = message
        self.key = key


class DataError(TftflowError):
    """The job's data is not as it should be: too many bad rows, a failed check, or drift."""


class ManyErrors(TftflowError):
    """Several mistakes that were found in one go."""

    def __init__(self, errors: Sequence[TftflowError]) -> None:
        self.errors: list[TftflowError] = []
        for error in errors:
            self.errors += error.errors if isinstance(error, ManyErrors) else [error]
        super().__init__("\n".join(error.message for error in self.errors))

    def __reduce__(self) -> tuple[type[ManyErrors], tuple[list[TftflowError]]]:
        return ManyErrors, (self.errors,)


class JobFailure(RuntimeError):
    """A user-facing message on its way out of a worker.

    Runners hand a worker's exception back as text inside their own tracebacks, so the message travels between
    tags that `message_in` finds again.
    """

    @classmethod
    def of(cls, message: str, *, blames_data: bool = False) -> JobFailure:
        tag = "<tftflow data>" if blames_data else "<tftflow>"
        return cls(f"{tag}{message.replace('</tftflow>', '</ tftflow>')}</tftflow>")

    @staticmethod
    def message_in(text: str) -> str | None:
        """Returns the last such message in a runner's traceback or log."""
        matches = list(_TAGGED_MESSAGE.finditer(text))
        return matches[-1][2] if matches else None

    @staticmethod
    def blames_data(text: str) -> bool:
        """Whether that message is about the data, so that Python callers get a DataError."""
        matches = list(_TAGGED_MESSAGE.finditer(text))
        return bool(matches and matches[-1][1])


@contextlib.contextmanager
def explained(path: str) -> Iterator[None]:
    """Turns the system's failures to read a file into a message."""
    try:
        yield
    except OSError as error:
        raise TftflowError(f"Cannot read {path}: {error.strerror or error}. Check the path and its access.") from None


@contextlib.contextmanager
def failing_clearly() -> Iterator[None]:
    """Lets a user's mistake that only a worker can find reach the user as its message."""
    try:
        yield
    except TftflowError as error:
        raise JobFailure.of(error.message) from error


def raise_all(errors: Sequence[TftflowError]) -> None:
    if errors:
        raise ManyErrors(errors)


def suggest(name: object, choices: Iterable[str], most: int = 12) -> str:
    """Returns a sentence that points from a wrong name to the nearest right one, or else lists the choices."""
    options = list(choices)
    by_folded = {option.casefold(): option for option in options}
    close = difflib.get_close_matches(str(name).casefold(), list(by_folded), n=1, cutoff=0.55)
    if close and any(map(str.isalnum, str(name))):  # Symbols that look alike, as = and >= do, mean different things.
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from: {listed(options, most)}." if options else "There is none to choose from."


def listed(names: Iterable[object], most: int = 12) -> str:
    """Returns the names for a message, quoted, and cut after ``most`` of them."""
    items = [repr(name) for name in names]
    text = ", ".join(items[:most])
    return f"{text} and {len(items) - most:,} more" if len(items) > most else text


def counted(count: int, noun: str) -> str:
    """Returns such words as "1 row" and "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
