"""A bounded sample of one CSV file: its head and, if it is large and not compressed, some windows further in."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tftflow.columns import limits
from tftflow.columns.parsed import Parsed
from tftflow.columns.read_spec import InputFile, Part
from tftflow.config.settings import CsvSettings
from tftflow.formats import streams
from tftflow.formats.csv import text, totals
from tftflow.formats.csv.parser import Parser, part_records
from tftflow.formats.csv.records import Records, cut_records, find_quotes
from tftflow.system.cores import arrow_threads, in_parallel

LATE_SHARE = 256 << 10  # the bytes to sample of a file that a worker is the first to open

_LEAST_WINDOW_BYTES = 512 << 10
_CHECKED_RECORDS = 20  # of a window that holds quotes


def sample_bytes(file: InputFile, share: int) -> Iterator[bytes]:
    """Yields the file's head and its windows as whole lines, in the file's own encoding."""
    windows = _windows(file, share)
    head_share = share // (len(windows) + 1)
    head = next(streams.read_pieces(file.path, head_share + 1), b"")
    if len(head) <= head_share or b"\0" in head:  # It is the whole file, or UTF-16, where no one byte ends a line.
        yield head
    else:
        yield text.inner_lines(b"\n" + head)
    for window in windows:
        yield _window_lines(file, window, share)


def sample_rows(file: InputFile, share: int, parser: Parser, settings: CsvSettings) -> list[Parsed]:
    """Parses about ``share`` bytes of the file, and leaves out a last row of totals."""
    windows = _windows(file, share) if text.can_be_split(parser.dialect.encoding) else []
    bytes_left = share // (len(windows) + 1)
    piece_bytes = min(bytes_left + 1, limits.BATCH_BYTES)
    head = []
    for records in part_records(Part(file), parser.header, parser.dialect, piece_bytes):
        head.append(parser.parse(records))
        bytes_left -= len(records.data)
        # A plain file without windows fits its share, so it is read to its end.
        if bytes_left < piece_bytes / 2 and (windows or file.compressed or bytes_left < 0):
            break
    else:  # The head is the whole file.
        return list(totals.without_total(head, lambda: head, file.path, settings))

    def parse_window(window: tuple[int, int]) -> Parsed | None:
        stored = _window_lines(file, window, piece_bytes)
        lines = text.utf8_lines([stored], file.path, parser.dialect.encoding, at_start=False)
        records = _resynchronized(b"".join(lines), parser)
        if not records:
            return None
        return replace(parser.parse(records), broken=[])  # Their line numbers are not known.

    *others, last = [*head, *filter(None, in_parallel(parse_window, windows, arrow_threads(piece_bytes)))]
    return [*others, totals.without_labelled_row(last, file.path, settings)]


def _windows(file: InputFile, share: int) -> list[tuple[int, int]]:
    return streams.sample_windows(file, share, max(2, share // _LEAST_WINDOW_BYTES))


def _window_lines(file: InputFile, window: tuple[int, int], piece_bytes: int) -> bytes:
    start, end = window
    return text.inner_lines(b"".join(streams.read_pieces(file.path, piece_bytes, start, end)), at_end=end == file.size)


def _resynchronized(data: bytes, parser: Parser) -> Records | None:
    """Returns the records of lines from the middle of a file, which may start inside a quoted cell.

    It tries a start outside a cell and then one inside, and returns None if neither gives sound records.
    """
    ends = text.line_ends(data)
    after_open_cell = ends[~find_quotes(data, parser.dialect, inside=True).covers(ends)][:1].tolist()
    for start in [0, *after_open_cell]:
        records = cut_records(data[start:], parser.dialect, final=False)
        if not len(records):
            continue
        if not len(records.quotes.runs):
            return records
        is_unsound = records.flawed | (records.widths != len(parser.header.names))
        if not is_unsound[:_CHECKED_RECORDS].any():
            return records
    return None
