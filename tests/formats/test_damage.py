"""A damaged file fails the read or gives every row, wherever its format has a checksum or a length that can tell.

Each file is cut at every byte, and has a seeded bit flipped in every byte. The tests name the places that do not show.
"""

import bz2
import gzip
import io
import itertools
import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backports import zstd

import avro_support as avro
from reading_support import example, framed, read, save
from support import run_job
from tftflow.cli.main import main
from tftflow.columns import limits
from tftflow.columns.kinds import Column
from tftflow.columns.read_spec import InputFile, Part, ReadSpec
from tftflow.errors import JobFailure, TftflowError
from tftflow.formats import streams
from tftflow.formats.avro.container import Container
from tftflow.formats.parquet.reader import ParquetInput
from tftflow.formats.parquet.writer import ParquetOutput


def zstd_with_checksum(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


COMPRESSIONS = {
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "zstd": zstd_with_checksum,
    "bzip2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
}
SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18" + (5).to_bytes(4, "little") + b"notes"
# What may stand between two streams, in the units after which a file may end.
PADDING = {"gzip": [b"\0"] * 3, "zstd": [SKIPPABLE_FRAME], "bzip2": [b"\0"] * 3, "xz": [bytes(4)] * 2}
MAGIC_BYTES = {"gzip": 3, "zstd": 4, "bzip2": 10, "xz": 6}
NUMBERS = [number * 7919 for number in range(60)]
PARTS = [b"".join(b"%d,w\n" % number for number in NUMBERS[start : start + 20]) for start in (0, 20, 40)]
PARTS[0] = b"n,s\n" + PARTS[0]


def cuts(content):
    return {size: content[:size] for size in range(1, len(content))}


def flips(content):
    rng = random.Random(0)
    return {place: flipped(content, place, rng.randrange(8)) for place in range(len(content))}


def flipped(content, place, bit=0):
    return content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


def unnoticed(variants, read_file, expected, path):
    """The places at which damage gives something else than expected, and no error. An error must name the file."""
    places = set()
    for place, content in variants.items():
        try:
            if read_file(save(path, content)) != expected:
                places.add(place)
        except (TftflowError, JobFailure) as error:
            assert path.name in str(error)
    return places


def ends_of(pieces):
    return list(itertools.accumulate(map(len, pieces)))


def decompressed(path):
    return b"".join(streams.read_pieces(str(path), 100))


def padded_streams(compression):
    first, second, third = map(COMPRESSIONS[compression], PARTS)
    return [first, *PADDING[compression], second, third, *PADDING[compression]]


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_only_a_cut_between_two_streams_goes_unnoticed(tmp_path, compression):
    pieces = padded_streams(compression)
    content, whole, path = b"".join(pieces), b"".join(PARTS), tmp_path / "damaged"
    assert decompressed(save(path, content)) == whole
    before_last_stream = set(ends_of(pieces)[: len(PADDING[compression]) + 2])
    magic = set(range(MAGIC_BYTES[compression]))  # Without it the file is not compressed: see the next test.
    assert unnoticed(cuts(content), decompressed, whole, path) - magic == before_last_stream
    assert unnoticed(flips(content), decompressed, whole, path) == magic


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_file_whose_first_bytes_are_damaged_is_not_taken_for_text(tmp_path, compression):
    sound, content = save(tmp_path / "sound", PARTS[0]), b"".join(padded_streams(compression))
    size = MAGIC_BYTES[compression]
    for variants in (cuts(content[:size]), dict(itertools.islice(flips(content).items(), size))):
        assert unnoticed(variants, lambda path: read([sound, path]), None, tmp_path / "damaged") == set()


def test_a_stream_without_a_checksum_shows_a_cut_but_not_every_flip(tmp_path):
    for content in (zstd.compress(PARTS[0]), lzma.compress(PARTS[0][:30], check=lzma.CHECK_NONE, preset=0)):
        whole, magic = decompressed(save(tmp_path / "a", content)), set(range(6))
        assert unnoticed(cuts(content), decompressed, whole, tmp_path / "a") <= magic
        assert unnoticed(flips(content), decompressed, whole, tmp_path / "a") - magic


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_bytes_after_the_last_stream_may_be_a_damaged_one(tmp_path, compression):
    with pytest.raises(TftflowError, match=f"{compression} stream is"):
        decompressed(save(tmp_path / "a", COMPRESSIONS[compression](PARTS[0]) + b"some more bytes than a header"))


def test_long_padding_long_streams_and_a_skippable_frame_at_the_start(tmp_path):
    noise, xz = random.Random(0).randbytes(70_000), COMPRESSIONS["xz"]
    assert decompressed(save(tmp_path / "a", xz(noise) + bytes(200_000) + xz(b"") + xz(b"end"))) == noise + b"end"
    assert decompressed(save(tmp_path / "a", SKIPPABLE_FRAME + zstd.compress(noise))) == noise


ROWS = {  # the start of a file, and the row that each further stream holds
    "csv": (b"n,s\n", b"1,a\n"),
    "jsonl": (b"", b'{"n": 1, "s": "a"}\n'),
    "tfrecord": (b"", framed([example(n=[1], s=[b"a"])])),
}


def with_damaged_last_stream(compression, start, row, rows):
    compress = COMPRESSIONS[compression]
    return compress(start + row * rows) + flipped(compress(row), 0)


@pytest.mark.parametrize("file_format", ROWS)
@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_each_reader_meets_damage_beyond_the_sample(tmp_path, monkeypatch, compression, file_format):
    monkeypatch.setattr(limits, "SAMPLE_FILES", 2)
    start, row = ROWS[file_format]
    for name in "ac":
        save(tmp_path / name, start + row * 100)
    save(tmp_path / "b", with_damaged_last_stream(compression, start, row, 3))
    with pytest.raises(JobFailure, match=f"/b: the {compression} stream is damaged"):
        read(tmp_path)


AVRO_SCHEMA = avro.record_type(n="long", s="string")
AVRO_BLOCKS = [NUMBERS[:5], [1] * 70, NUMBERS[5:10]]  # A count of 70 takes two bytes, between which a file can end.
AVRO_CODECS = avro.CODECS | {"zstandard with a checksum": zstd_with_checksum}
WITHOUT_CHECKSUM = ("null", "deflate", "zstandard")


def avro_pieces(codec):
    blocks = [[avro.long(number) + avro.sized("w") for number in numbers] for numbers in AVRO_BLOCKS]
    return [avro.header(AVRO_SCHEMA, codec.split()[0]), *(avro.block(rows, AVRO_CODECS[codec]) for rows in blocks)]


def avro_records(path):
    with path.open("rb") as file:
        return [record for block in Container(file, str(path)).blocks() for record in block.records]


@pytest.mark.parametrize("codec", AVRO_CODECS)
def test_avro_shows_all_but_a_cut_between_blocks_and_a_flip_where_no_checksum_is(tmp_path, codec):
    pieces, path = avro_pieces(codec), tmp_path / "damaged"
    content, ends = b"".join(pieces), ends_of(pieces)
    records = [{"n": number, "s": "w"} for numbers in AVRO_BLOCKS for number in numbers]
    assert avro_records(save(path, content)) == records
    assert unnoticed(cuts(content), avro_records, records, path) == set(ends[:-1])

    unchecked = {content.index(b'"n"') + 1, content.index(b'"s"') + 1}  # the names in the schema
    if codec in WITHOUT_CHECKSUM:
        for start, end in itertools.pairwise(ends):
            unchecked |= set(range(start + 2, end - len(avro.SYNC_MARKER)))  # between the two lengths and the marker
    assert unnoticed(flips(content), avro_records, records, path) <= unchecked


def parquet_values(path):
    """Without their columns' names, which the footer holds."""
    part, read_spec = Part(InputFile(str(path), size=1)), ReadSpec("parquet", ())
    batches = ParquetInput().read_part(part, read_spec)
    return [list(json.loads(batch.raw(row)).values()) for batch in batches for row in range(len(batch.lines))]


def test_parquet_with_page_checksums_shows_every_cut_and_every_flip_that_loses_a_row(tmp_path):
    table, sink = pa.table({"n": NUMBERS[:8]}), io.BytesIO()
    pq.write_table(table, sink, row_group_size=4, write_page_checksum=True, write_statistics=False, store_schema=False)
    content, rows, path = sink.getvalue(), [[number] for number in NUMBERS[:8]], tmp_path / "damaged"
    assert parquet_values(save(path, content)) == rows
    assert unnoticed(cuts(content), parquet_values, rows, path) == set()
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    assert all(place >= footer for place in unnoticed(flips(content), parquet_values, rows, path))
    miscounted = {place: flipped(content, place, bit=3) for place in range(len(content))}  # which makes a 4 a 0
    assert unnoticed(miscounted, lambda path: len(parquet_values(path)), len(rows), path) == set()


def test_our_own_parquet_has_page_checksums():
    batch, sink = pa.record_batch({"n": NUMBERS}), io.BytesIO()
    with ParquetOutput().writer(sink, batch.schema, "none", ()) as write:
        write(batch)
    damaged = flipped(sink.getvalue(), sink.getvalue().index(NUMBERS[30].to_bytes(8, "little")))
    with pytest.raises(OSError, match="checksum"):
        list(ParquetOutput().read(io.BytesIO(damaged), "a", [Column(name="n", type="int")]))


DAMAGED_FILES = {name: with_damaged_last_stream(name, *ROWS["csv"], rows=30_000) for name in COMPRESSIONS}
DAMAGED_FILES["avro"] = flipped(b"".join(avro_pieces("snappy")), -len(avro.SYNC_MARKER) - 1)


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("kind", DAMAGED_FILES)
def test_damage_in_the_sample_is_refused(tmp_path, capsys, kind, command):
    path = save(tmp_path / "rows", DAMAGED_FILES[kind])
    assert main([command, f"--input={path}", f"--output={tmp_path}/out"]) == 2
    error = capsys.readouterr().err
    assert str(path) in error and "is damaged" in error
    assert not (tmp_path / "out").exists()


@pytest.mark.job
@pytest.mark.parametrize(
    "config",
    [
        "lookups: {shop: {files: other.xz, on: n}}",
        "history: {past: {by: s, time: n, files: other.xz}}\n"
        "features: {seen: {from: past.n, steps: [{window: {within: 1d, statistic: count}}]}}",
    ],
    ids=["lookup", "history"],
)
def test_a_damaged_lookup_or_history_is_refused(own_folder, tmp_path, capsys, config):
    save(tmp_path / "rows.csv", "n,s\n1,a\n")
    save(tmp_path / "other.xz", DAMAGED_FILES["xz"])
    save(tmp_path / "job.yaml", config)
    assert main(["check", "--input=rows.csv", "--config=job.yaml"]) == 2
    assert "other.xz: the xz stream is damaged" in capsys.readouterr().err


@pytest.mark.job
def test_damage_beyond_the_sample_fails_the_job_and_nothing_is_published(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 1000)
    path = save(tmp_path / "rows.csv.xz", DAMAGED_FILES["xz"])
    assert run_job(f"--input={path}", f"--output={tmp_path}/out") == 1
    assert f"{path}: the xz stream is damaged" in capsys.readouterr().err
    assert [file for file in (tmp_path / "out").rglob("*") if file.is_file()] == []
