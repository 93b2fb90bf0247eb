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
    """The frames that seem to start within one range."""

    range_end: int
    start: int | None = None
    end: int = 0
    records: int = 0


def survey_range(file: InputFile, start: int, end: int) -> FrameRange | None:
    if streams.read_head(file.path).compressed:
        return None
    first = first_frame(file, start, end)
    try:
        return FrameRange(end) if first is None else _follow(file, first, end, 1)
    except TftflowError:  # a wrong guess, or damage that cut meets again with the right record number
        return FrameRange(end)


def first_frame(file: InputFile, start: int, end: int) -> int | None:
    held = b""
    for piece in streams.read_pieces(file.path, _PEEK_BYTES, start, min(file.size, end + frames.HEADER_BYTES - 1)):
        data = held + piece
        if (found := frames.find_header(data)) is not None:
            return start + found
        held = data[1 - frames.HEADER_BYTES :]
        start += len(data) - len(held)
    return None


def _follow(file: InputFile, start: int, range_end: int, number: int) -> FrameRange:
    end, records = start, 0
    size = min(limits.BATCH_BYTES, max(range_end - start, 1 << 10))
    for found in frames.read_frames(streams.read_pieces(file.path, size, start, file.size), file.path, start, number):
        count = min(len(found), int(np.searchsorted(found.edges, range_end - found.position)))
        end, records = found.position + int(found.edges[count]), records + count
        if end >= range_end:
            break
    return FrameRange(range_end, start, end, records)


def cut(file: InputFile, surveys: Sequence[FrameRange]) -> list[Part]:
    parts, position, number = [], 0, 1
    for survey in surveys:
        if position < survey.range_end:
            if survey.start != position:
                survey = _follow(file, position, survey.range_end, number)
            parts.append(Part(file, position, survey.end, number))
            position, number = survey.end, number + survey.records
    return parts
