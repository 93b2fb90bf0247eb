"""Cutting one plain TFRecord file into parts, exactly.

Each range guesses its first frame by the checksum of a length and follows the frames from there, in parallel. A guess
counts only if the range before it ends just there; otherwise the range is walked again from the true place.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tftflow.columns import limits
from tftflow.columns.read_spec import InputFile, Part
from tftflow.errors import TftflowError
from tftflow.formats import streams
from tftflow.formats.tfrecord import frames

_PEEK_BYTES = 64 << 10


@dataclass(frozen=True)
class FrameRange:
    """Describes the frames that seem to start within one range. ``start`` is None if none was found."""

    range_end: int
    start: int | None = None
    end: int = 0
    records: int = 0


def survey_range(file: InputFile, start: int, end: int) -> FrameRange | None:
    """Guesses the frames that start in a range of bytes. Returns None for a compressed file, which cannot be cut."""
    if streams.read_head(file.path).compressed:
        return None
    first = first_frame(file, start, end)
    try:
        return FrameRange(end) if first is None else _follow(file, first, end, 1)
    except TftflowError:  # The guess was wrong, or `cut` will meet the damage again, with the right record number.
        return FrameRange(end)


def first_frame(file: InputFile, start: int, end: int) -> int | None:
    """Returns the first position in the range that looks like the start of a frame."""
    overlap = b""
    for piece in streams.read_pieces(file.path, _PEEK_BYTES, start, min(file.size, end + frames.HEADER_BYTES - 1)):
        data = overlap + piece
        if (offset := frames.find_header(data)) is not None:
            return start + offset
        overlap = data[1 - frames.HEADER_BYTES :]
        start += len(data) - len(overlap)
    return None


def _follow(file: InputFile, start: int, range_end: int, number: int) -> FrameRange:
    """Walks from the frame at ``start``, which is record ``number``, to the last that starts in the range."""
    end, records = start, 0
    size = min(limits.BATCH_BYTES, max(range_end - start, 1 << 10))
    for batch in frames.read_frames(streams.read_pieces(file.path, size, start, file.size), file.path, start, number):
        count = min(len(batch), int(np.searchsorted(batch.edges, range_end - batch.position)))
        end = batch.position + int(batch.edges[count])
        records += count
        if end >= range_end:
            break
    return FrameRange(range_end, start, end, records)


def cut(file: InputFile, surveys: Sequence[FrameRange]) -> list[Part]:
    """Returns the file's parts from the surveys of all its ranges, and corrects those that guessed wrongly."""
    parts, position, number = [], 0, 1
    for survey in surveys:
        if position < survey.range_end:
            if survey.start != position:
                survey = _follow(file, position, survey.range_end, number)
            parts.append(Part(file, position, survey.end, number))
            position = survey.end
            number += survey.records
    return parts
