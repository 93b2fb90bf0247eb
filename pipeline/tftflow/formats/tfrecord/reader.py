"""Reads serialized Examples and SequenceExamples as columns of lists, in the types that the records have."""

from __future__ import annotations

import base64
import contextlib
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow  # noqa: F401  (tfx-bsl's compiled module needs it loaded)
import pyarrow as pa

from tftflow.columns import limits
from tftflow.columns.parsed import BadRow, Cells, Parsed, Sample
from tftflow.columns.read_spec import InputFile, Part, ReadSpec
from tftflow.columns.schema import SEQUENCE_FEATURE
from tftflow.errors import TftflowError
from tftflow.formats import streams
from tftflow.formats.base import Expected, InputFormat
from tftflow.formats.tfrecord import frames, messages, ranges
from tftflow.formats.tfrecord.bsl_internals import ExampleDecoder, SequenceExampleDecoder
from tftflow.formats.tfrecord.decoder import decode_examples
from tftflow.formats.tfrecord.wire import Unusual

_MOST_RECORDS = 32_768  # a batch has a slot for every feature in every record, however small the records
_LEAST_FOR_NUMPY = 512  # records; below this, tfx-bsl is the faster
_FEATURE_LIST_PREFIX = f"{SEQUENCE_FEATURE}."
_SAMPLE_STEP = 4096
_SAMPLE_SLOTS = 20_000_000  # features times records
_LEAST_WINDOW_BYTES = 256 << 10


class ExampleInput(InputFormat):
    """Reads TFRecord files of tf.Example."""

    name = "tfrecord"
    title = "TFRecords of tf.Example"
    holds_examples = True
    is_slow = True
    cut = staticmethod(ranges.cut)

    def recognizes(self, path: str, head: streams.Head) -> bool:
        """Recognizes SequenceExamples too, since only the sample tells the two apart."""
        return streams.is_record_header(head.data)

    def sample(self, shares: Mapping[InputFile, int], expected: Expected) -> Sample:
        heads = streams.for_each_file(lambda file: _head_records(file, shares[file]), shares)
        inner = streams.for_each_file(lambda file: list(_inner_records(file, shares[file])), shares)
        records = list(itertools.chain(*heads.values(), *inner.values()))
        has_lists = any(map(messages.has_feature_lists, records[:: max(1, len(records) // 2000)]))
        warnings = []
        if has_lists and expected.format_given and not self.holds_sequences:
            warnings.append("The records have feature lists, which --input_format=tfrecord leaves out.")
        input_format = SequenceExampleInput() if has_lists and not expected.format_given else self
        batches = list(_decode_sample(records, input_format, next(iter(shares)).path, expected.names))
        groups = [group for batch in batches for group in batch.groups]
        return Sample(input_format, groups, list(shares), broken=_located_bad_rows(batches, heads), warnings=warnings)

    def read_part(self, part: Part, read_spec: ReadSpec) -> Iterator[Parsed]:
        path = part.file.path
        pieces = streams.read_pieces(path, 4 * limits.BATCH_BYTES, part.start, part.end)
        step = max(256, min(_MOST_RECORDS, 4_000_000 // len(read_spec.columns)))
        scalars = {column.name for column in read_spec.columns if column.is_scalar}
        names = {*read_spec.names, *read_spec.ignored}
        for batch in frames.read_frames(pieces, path, part.start, part.first_line):
            records = batch.checked_records(path)
            for start in range(0, len(records), step):
                yield decode(records[start : start + step], self, path, batch.first_number + start, scalars, names)

    def survey_range(self, file: InputFile, start: int, end: int, read_spec: ReadSpec) -> ranges.FrameRange | None:
        return ranges.survey_range(file, start, end)


class SequenceExampleInput(ExampleInput):
    """Reads TFRecord files of tf.SequenceExample."""

    name = "sequence_example"
    title = "TFRecords of tf.SequenceExample"
    holds_sequences = True


def _located_bad_rows(batches: Sequence[Parsed], heads: Mapping[InputFile, list[bytes]]) -> list[BadRow]:
    """Returns the sample's bad rows with their files and numbers, which are known only in the files' heads."""
    origins = [(file.path, number) for file, records in heads.items() for number in range(1, len(records) + 1)]
    bad_rows = []
    for batch in batches:
        for row in batch.broken:
            if row.line < len(origins):
                path, number = origins[row.line]
                bad_rows.append(replace(row, file=path, line=number))
    return bad_rows


def decode(
    records: list[bytes],
    input_format: InputFormat,
    path: str,
    first_number: int,
    scalars: Collection[str] = (),
    names: Collection[str] = (),
) -> Parsed:
    """Decodes the records as one group or, if they disagree on types, as several. Damaged ones become bad rows.

    ``names`` are the columns that a schema or a fit knows.
    """
    reasons: dict[int, str] = {}
    try:
        groups = [_decode(records, input_format, scalars)]
        indices = np.arange(len(records))
        order = None
    except ValueError:
        alike, reasons = _group_by_kinds(records)
        decoded = [pair for members in alike for pair in _decode_or_halve(records, members, input_format, reasons)]
        groups = [cells for cells, _ in decoded]
        indices = np.array([index for _, members in decoded for index in members], np.int64)
        order = np.argsort(indices)
    bad_rows = [
        BadRow(path, first_number + index, None, reason, _as_base64(records[index]))
        for index, reason in sorted(reasons.items())
    ]
    if input_format.holds_sequences:
        groups = [_with_short_names(group, path, names) for group in groups]
    return Parsed(groups, first_number + indices, lambda row: _as_base64(records[indices[row]]), order, bad_rows)


def _as_base64(record: bytes) -> str:
    return base64.b64encode(record).decode()


def _decode(records: list[bytes], input_format: InputFormat, scalars: Collection[str] = ()) -> Cells:
    """Decodes records that agree on each feature's type. Raises ValueError if they do not, or one does not parse."""
    if not input_format.holds_sequences and len(records) >= _LEAST_FOR_NUMPY:
        with contextlib.suppress(Unusual):
            return Cells(decode_examples(records, scalars), len(records))
    # A decoder that has failed leaks rows into its next batch, so none is used twice.
    decoder = SequenceExampleDecoder(SEQUENCE_FEATURE) if input_format.holds_sequences else ExampleDecoder()
    try:
        batch = decoder.DecodeBatch(records)
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
    if input_format.holds_sequences and (lists := arrays.pop(SEQUENCE_FEATURE, None)) is not None:
        arrays |= {
            _FEATURE_LIST_PREFIX + name: array for name, array in zip(lists.type.names, lists.flatten(), strict=True)
        }
    return Cells(arrays, len(records))


def _with_short_names(cells: Cells, path: str, known_names: Collection[str]) -> Cells:
    """Calls each feature list by its own name, unless a schema has to tell it from a context feature."""
    arrays: dict[str, pa.Array] = {}
    for name, array in cells.arrays.items():
        short = name if name in known_names else name.removeprefix(_FEATURE_LIST_PREFIX)
        if arrays.setdefault(short, array) is not array:
            raise TftflowError(
                f"{path} has {short!r} both in the context and as a feature list. Rename one, or give a --schema that "
                "has both."
            )
    return replace(cells, arrays=arrays)


def _group_by_kinds(records: list[bytes]) -> tuple[list[list[int]], dict[int, str]]:
    """Returns groups of records that agree on every feature's type, and why the other records cannot be read."""
    reasons: dict[int, str] = {}
    kinds_by_record: dict[int, messages.Kinds] = {}
    kinds_by_feature: dict[tuple[bool, bytes], set[str]] = {}
    for index, record in enumerate(records):
        if (features := messages.feature_kinds(record)) is None:
            reasons[index] = "it is not a tf.Example"
        elif mixed := [name for (_, name), kinds in features.items() if len(kinds) > 1]:
            reasons[index] = f"the steps of {mixed[0].decode(errors='replace')!r} have different types"
        else:
            kinds_by_record[index] = features
            for key, kinds in features.items():
                kinds_by_feature.setdefault(key, set()).update(kinds)
    disputed = [key for key, kinds in kinds_by_feature.items() if len(kinds) > 1]
    groups: dict[tuple[frozenset[str] | None, ...], list[int]] = {}
    for index, features in kinds_by_record.items():
        groups.setdefault(tuple(map(features.get, disputed)), []).append(index)
    return list(groups.values()), reasons


def _decode_or_halve(
    records: list[bytes], members: list[int], input_format: InputFormat, reasons: dict[int, str]
) -> Iterator[tuple[Cells, list[int]]]:
    """Decodes the records at the indices ``members``, and halves them to find those that go into ``reasons``."""
    try:
        yield _decode([records[index] for index in members], input_format), members
    except ValueError:
        if len(members) == 1:
            reasons[members[0]] = "it is not a tf.Example"
            return
        for half in (members[: len(members) // 2], members[len(members) // 2 :]):
            yield from _decode_or_halve(records, half, input_format, reasons)


def _decode_sample(
    records: list[bytes], input_format: InputFormat, path: str, known_names: Collection[str]
) -> Iterator[Parsed]:
    """Decodes the records, numbered from 0. It stops early when they have very many features between them."""
    names: set[str] = set()
    for start in range(0, len(records), _SAMPLE_STEP):
        parsed = decode(records[start : start + _SAMPLE_STEP], input_format, path, start, names=known_names)
        yield parsed
        names.update(name for group in parsed.groups for name in group.arrays)
        if len(names) * (start + _SAMPLE_STEP) > _SAMPLE_SLOTS:
            return


def _windows(file: InputFile, share: int) -> list[tuple[int, int]]:
    return streams.sample_windows(file, share, max(1, share // _LEAST_WINDOW_BYTES))


def _head_records(file: InputFile, share: int) -> list[bytes]:
    """Returns the sample's records from the start of a file."""
    share //= len(_windows(file, share)) + 1
    records: list[bytes] = []
    for batch in frames.read_frames(streams.read_pieces(file.path, min(share + 1, 1 << 20)), file.path):
        records += batch.checked_records(file.path)
        if batch.position + len(batch.data) > share:
            break
    return records


def _inner_records(file: InputFile, share: int) -> Iterator[bytes]:
    """Yields the sample's records from windows further into a large plain file."""
    for start, end in _windows(file, share):
        if (first := ranges.first_frame(file, start, end)) is not None:
            window = streams.read_pieces(file.path, end - start, first, end)
            try:
                yield from next(frames.read_frames(window, file.path)).checked_records(file.path)
            except (TftflowError, StopIteration):  # The guess was wrong, or the job will report the damage.
                continue
