"""A set number of files, shuffled or not, holds every row once however the work is cut."""

import json
from collections import defaultdict
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tftflow.columns.kinds import ORDER_COLUMN
from tftflow.config.settings import OutputSettings
from tftflow.errors import JobFailure
from tftflow.execution import sorting
from tftflow.execution.spill import Spill
from tftflow.execution.write.fixed_shards import FixedShards, WriteFixedShards, packed_columns
from tftflow.formats.base import Shard
from tftflow.formats.shards import ShardSpec
from tftflow.output.staging import Staging

PARQUET = ShardSpec("parquet", "snappy")
KEYS = np.array([2**63 - 1, -(2**63), 0, -1, *np.random.default_rng(0).integers(-(2**63), 2**63, 2996)])


def rows(start, end, shuffle=True):
    numbers = range(start, end)
    batch = pa.record_batch({"n": numbers, "words": [[str(n)] * (n % 3) for n in numbers]})
    return batch.append_column(ORDER_COLUMN, pa.array(KEYS[start:end])) if shuffle else batch


def deal_and_write(sharding, step, folder):
    groups = defaultdict(list)
    for start in range(0, len(KEYS), step):
        work = [(start, 0, "train", rows(start, start + step, sharding.shuffle))]
        list(sharding.distribute(work))  # a bundle whose results were lost
        for group, piece in sharding.distribute(work):
            groups[group].insert(0, piece)
    shared = Staging(str(folder), "run"), PARQUET, packed_columns(rows(0, 3))
    shards = {shard.index: shard for group in [*groups.items()] * 2 for shard in sharding.write(group, *shared)}
    return [pq.read_table(shards[index].path) for index in range(sharding.count)]


@pytest.mark.parametrize("on_disk", [True, False])
@pytest.mark.parametrize(
    ("count", "step", "held"),
    [(1, 3000, 1 << 20), (1, 50, 1000), (7, 500, 1000), pytest.param(70, 300, 500, marks=pytest.mark.slow)],
)
def test_shuffled_files_follow_the_keys(tmp_path, monkeypatch, on_disk, count, step, held):
    monkeypatch.setattr(sorting, "HELD_BYTES", held)
    files = deal_and_write(
        FixedShards(count, Spill(str(tmp_path / "pieces") if on_disk else None), shuffle=True), step, tmp_path
    )
    expected = [{"n": n, "words": [str(n)] * (n % 3)} for n in np.argsort(KEYS).tolist()]
    assert pa.concat_tables(files).to_pylist() == expected
    assert list(map(len, files)) == np.bincount([(key + 2**63) * count >> 64 for key in KEYS.tolist()]).tolist()


def test_more_files_than_groups_are_even(tmp_path, monkeypatch):
    monkeypatch.setattr(sorting, "HELD_BYTES", 500)
    files = deal_and_write(FixedShards(100, Spill(str(tmp_path / "pieces")), shuffle=False), 500, tmp_path)
    assert list(map(len, files)) == [30] * 100
    assert sorted(pa.concat_tables(files)["n"].to_pylist()) == list(range(3000))


def test_a_local_shuffle_carries_a_few_places_in_one_file(tmp_path):
    pieces = [
        piece
        for _, (_, piece) in FixedShards(2000, Spill(str(tmp_path)), shuffle=True).distribute(
            [(0, 0, "train", rows(0, 3000))]
        )
    ]
    (file,) = tmp_path.iterdir()
    assert [path for path, _, _ in pieces] == [str(file)] * sorting.FAN_OUT


@pytest.mark.parametrize("distinct", [3, 2**40])
def test_sorting_holds_a_small_part_and_leaves_no_file(tmp_path, monkeypatch, distinct):
    monkeypatch.setattr(sorting, "HELD_BYTES", 40_000)
    keys = np.random.default_rng(1).integers(0, distinct, 400_000)
    before, found, peak = pa.total_allocated_bytes(), [], 0

    def batches():
        nonlocal peak
        for part in np.split(keys, 400):
            peak = max(peak, pa.total_allocated_bytes() - before)
            yield pa.record_batch({ORDER_COLUMN: part.tolist()})

    for batch in sorting.in_order(batches(), 0, distinct, str(tmp_path)):
        peak = max(peak, pa.total_allocated_bytes() - before)
        found += batch[ORDER_COLUMN].to_pylist()
    assert found == np.sort(keys).tolist()
    assert 0 < peak < keys.nbytes / 8
    assert list(tmp_path.iterdir()) == []


def test_a_scratch_folder_that_cannot_be_written_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(JobFailure, match="--scratch_dir"):
        list(FixedShards(2, Spill(str(tmp_path / "file")), shuffle=True).distribute([(0, 0, "train", rows(0, 9))]))


def test_the_number_of_files():
    assert FixedShards.of(OutputSettings(), 1 << 30, None) is None
    assert [FixedShards.of(OutputSettings(shuffle=True), size, None).count for size in (0, 10**9, 10**15)] == [
        1,
        15,
        99_999,
    ]
    assert FixedShards.of(OutputSettings(shuffle=True, num_shards=3), 10**9, None).count == 3


@pytest.mark.job
@pytest.mark.parametrize(("shuffle", "on_disk"), [(False, False), (False, True), (True, True)])
def test_every_split_gets_every_file(tmp_path, shuffle, on_disk):
    batches = [(block, 0, "train", rows(block * 101, block * 101 + 101, shuffle)) for block in range(3)]
    batches += [(0, 1, "eval", rows(0, 3, shuffle)), (0, 2, "test", rows(0, 3, shuffle).slice(0, 0))]
    sharding = FixedShards(4, Spill(str(tmp_path / "pieces") if on_disk else None), shuffle=shuffle)
    with beam.Pipeline("FnApiRunner") as pipeline:
        (
            pipeline
            | beam.Create(batches)
            | WriteFixedShards(Staging(str(tmp_path), "run"), PARQUET, sharding, ["train", "eval", "test", "unseen"])
            | beam.Map(lambda shard: json.dumps(vars(shard)))
            | beam.io.WriteToText(str(tmp_path / "shards"), shard_name_template="")
        )
    shards = [Shard(**json.loads(line)) for line in (tmp_path / "shards").read_text().splitlines()]
    shards.sort(key=lambda shard: shard.index)

    assert {tuple(pq.read_schema(shard.path).names) for shard in shards} == {("n", "words")}
    for split, total, slack in [("train", 303, 3), ("eval", 3, 1), ("test", 0, 0), ("unseen", 0, 0)]:
        files = [pq.read_table(shard.path)["n"].to_pylist() for shard in shards if shard.split == split]
        assert [shard.rows for shard in shards if shard.split == split] == list(map(len, files))
        assert len(files) == 4
        found = [n for file in files for n in file]
        if shuffle:
            assert found == np.argsort(KEYS[:total]).tolist()
        else:
            assert sorted(found) == list(range(total))
            assert max(map(len, files)) - min(map(len, files)) <= slack


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("spec", [PARQUET, ShardSpec("csv", "gzip")], ids=["parquet", "csv"])
def test_every_attempt_writes_the_same_bytes(tmp_path, monkeypatch, shuffle, spec):
    monkeypatch.setattr(sorting, "HELD_BYTES", 3000)
    sharding, attempts = FixedShards(1, Spill(), shuffle=shuffle), set()
    work = [
        (start, 0, "train", rows(start, start + 100, shuffle).drop_columns("words")) for start in range(0, 900, 100)
    ]
    pieces = [piece for one in work for _, piece in sharding.distribute([one])]
    shared = Staging(str(tmp_path), "run"), spec, packed_columns(work[0][3])
    for order in (pieces, pieces[::-1], pieces[4:] + pieces[:4]):
        (shard,) = sharding.write((("train", 0), order), *shared)
        attempts.add(Path(shard.path).read_bytes())
    assert len(attempts) == 1
