"""tf.Examples decoded with NumPy, all the records of a batch at once. It beats tfx-bsl most on single values.

It reads only the layout that protobuf's own writers give. Anything else, damage included, raises Unusual and is left
to tfx-bsl's decoder, which is also what the tests compare this one with.

An Example is a list of entries, each a name and a feature. Most features are *short*: one string, or one run of packed
numbers, behind a header of four bytes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tftflow.columns import buffers
from tftflow.formats.tfrecord.frames import words_of
from tftflow.formats.tfrecord.wire import FIRST, SECOND, THIRD, Spans, Unusual, Wire, floats, ints, require

_BYTES, _FLOATS, _INTS = FIRST, SECOND, THIRD
_NUMBERS = {_FLOATS: floats, _INTS: ints}

_SHORT_HEADER_BYTES = 4
# The rest of an entry's head is the tag and the length of its feature, and that feature's header.
_AFTER_NAME = 2 + _SHORT_HEADER_BYTES
_MOST_SLOTS = 1 << 24  # features times records
_TILE_RECORDS = 1024  # so many stay in the processor's cache while their values are sorted into columns


class _Layouts(NamedTuple):
    """Describes the distinct heads of a batch's entries. There are few, so each is parsed only once.

    An entry's head is its name and the first bytes of its feature, which tell the feature's kind and size.
    """

    names: list[str]
    columns: np.ndarray  # each layout's index among the names
    feature: Spans  # counted from the start of the entry
    short_kinds: np.ndarray  # 0 for a feature that is not short

    @classmethod
    def of(cls, heads: pa.Array) -> _Layouts:
        data = buffers.bytes_of(heads).tobytes() + bytes(_SHORT_HEADER_BYTES)
        wire = Wire(data)
        edges = buffers.offsets_of(heads)
        starts, ends = edges[:-1], edges[1:]
        name = wire.field(starts, FIRST)
        feature = wire.field(name.ends, SECOND)
        require((feature.starts <= ends).all())
        keys = wire.gather(name).dictionary_encode()
        require(buffers.bytes_of(keys.dictionary).all())  # tfx-bsl ends a name at a NUL, and the two must agree.
        try:
            names = keys.dictionary.cast(pa.large_string()).to_pylist()
        except pa.ArrowInvalid:
            raise Unusual from None
        # A short feature's header is four bytes: its kind, the list's length, the tag FIRST and the values' size.
        header = words_of(data)[feature.starts]
        size = feature.ends - feature.starts - _SHORT_HEADER_BYTES
        is_short = (feature.starts + _SHORT_HEADER_BYTES <= ends) & (size + 2 < 128)
        is_short &= header >> 8 == (size + 2) | FIRST << 8 | size << 16
        within_entry = Spans((feature.starts - starts).astype(np.int32), (feature.ends - starts).astype(np.int32))
        return cls(names, keys.indices.to_numpy(), within_entry, np.where(is_short, header & 0xFF, 0))

    @property
    def typed(self) -> np.ndarray:
        """Tells which layouts have a feature with a kind. An empty feature has none."""
        return np.asarray(self.feature.ends > self.feature.starts)

    def column_kinds(self) -> np.ndarray:
        """Returns for each name the kind of its features if they are all short and agree on it, and else 0."""
        columns = self.columns[self.typed]
        short_kinds = self.short_kinds[self.typed]
        kinds = np.zeros(len(self.names), np.int64)
        kinds[columns] = short_kinds
        kinds[columns[kinds[columns] != short_kinds]] = 0
        return kinds


def decode_examples(records: Sequence[bytes], scalars: Collection[str] = ()) -> dict[str, pa.Array]:
    """Returns a list column for each feature, which is null where a record lacks it or gives it no type.

    Those of ``scalars`` whose lists each have one short value come as flat columns.
    """
    wire = Wire(b"".join(records))
    edges = buffers.starts(np.fromiter(map(len, records), np.int64, len(records)))
    feature_maps = wire.only_field(Spans(edges[:-1], edges[1:]), FIRST)
    entries = Spans.in_order([items for _, items in wire.repeated(feature_maps)])
    layouts, codes = _entry_layouts(wire, entries)
    entry_counts = np.diff(entries.starts.searchsorted(edges.astype(np.int32)))
    positions = _entry_positions(layouts, codes, entry_counts)

    # A cell holds only the values if its column is short throughout, and otherwise the whole feature.
    kinds = layouts.column_kinds()
    skips = layouts.feature.starts + np.where(kinds[layouts.columns], _SHORT_HEADER_BYTES, 0).astype(np.int32)
    contents = Spans(entries.starts + np.minimum(skips, layouts.feature.ends).take(codes), entries.ends)
    columns = _by_column(wire.with_gaps(contents, layouts.typed.take(codes)), positions)
    return {
        name: _short_column(cells, kind, is_scalar=name in scalars) if kind else _any_column(cells)
        for name, kind, cells in zip(layouts.names, kinds.tolist(), columns, strict=True)
    }


def _entry_layouts(wire: Wire, entries: Spans) -> tuple[_Layouts, np.ndarray]:
    """Returns the distinct layouts of the entries, and the index of each entry's layout."""
    require(len(entries.starts))
    heads = Spans(entries.starts, np.minimum(wire.field(entries.starts, FIRST).ends + _AFTER_NAME, entries.ends))
    coded = wire.with_gaps(heads, np.ones(len(heads.starts), bool)).dictionary_encode()
    layouts = _Layouts.of(coded.dictionary.cast(pa.large_binary()))
    codes = np.frombuffer(coded.indices.buffers()[1], np.int32, len(coded))[1::2].astype(np.intp)
    require((entries.starts + layouts.feature.ends.take(codes) == entries.ends).all())
    return layouts, codes


def _entry_positions(layouts: _Layouts, codes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns as [names, records] where each entry stands in the array of `Wire.with_gaps`.

    An absent entry has position 0, which is a gap and so null. ``counts`` holds each record's number of entries.
    """
    require(len(layouts.names) * len(counts) <= _MOST_SLOTS)
    positions = np.zeros((len(layouts.names), len(counts)), np.int32)
    slots = np.repeat(np.arange(len(counts)), counts)
    slots += (layouts.columns * len(counts)).take(codes)
    positions.put(slots, np.arange(1, 2 * len(codes), 2, dtype=np.int32))
    require(np.count_nonzero(positions) == len(codes))  # No record may have a name twice.
    return positions


def _by_column(cells: pa.Array, positions: np.ndarray) -> Iterator[pa.Array]:
    """Yields the cells of each name in turn, in the order of the records."""
    parts = np.split(positions, range(_TILE_RECORDS, positions.shape[1], _TILE_RECORDS), axis=1)
    tiles = [(cells.take(part.ravel()), part.shape[1]) for part in parts]
    for column in range(len(positions)):
        yield pa.concat_arrays([tile.slice(column * rows, rows) for tile, rows in tiles]).cast(pa.large_binary())


def _short_column(cells: pa.Array, kind: int, *, is_scalar: bool) -> pa.Array:
    """Decodes a column from each row's one string, or from its packed numbers."""
    if kind == _BYTES:
        return cells if is_scalar else _lists(cells, buffers.flags(cells.is_valid()), cells.drop_null())
    require(kind in _NUMBERS)
    counts, values = _NUMBERS[kind](cells)
    if is_scalar and len(values) == len(cells) - cells.null_count == np.count_nonzero(counts):
        return values.take(pa.array(buffers.starts(counts)[:-1], mask=counts == 0)) if cells.null_count else values
    return _lists(cells, counts, values)


def _any_column(cells: pa.Array) -> pa.Array:
    """Decodes a column from each row's whole feature."""
    if cells.null_count == len(cells):
        return pa.nulls(len(cells))
    wire = Wire(buffers.bytes_of(cells))
    edges = buffers.offsets_of(cells)
    kind = int(wire.bytes[0])
    lists = wire.only_field(Spans(edges[:-1], edges[1:]), kind)
    if kind != _BYTES:
        require(kind in _NUMBERS)
        return _lists(cells, *_NUMBERS[kind](wire.gather(wire.only_field(lists, FIRST))))
    counts = np.zeros(len(cells), np.int64)
    strings = []
    for rows, items in wire.repeated(lists):
        counts[rows] += 1
        strings.append(items)
    return _lists(cells, counts, wire.gather(Spans.in_order(strings)))


def _lists(cells: pa.Array, counts: np.ndarray, values: pa.Array) -> pa.Array:
    """Returns the values as lists of these lengths, which are null where the cells are."""
    return pa.LargeListArray.from_arrays(pa.array(buffers.starts(counts)), values, mask=cells.is_null())
