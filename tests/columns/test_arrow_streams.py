import numpy as np
import pyarrow as pa
import pytest

from tftflow.columns import arrow_streams

BATCH = pa.record_batch(
    {
        "text": pa.array(["a", None, "é\0"], pa.large_string()),
        "lists": [[1, 2], None, []],
        "coded": pa.array(["x", "y", "x"]).dictionary_encode(),
    }
)


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("batch", [BATCH, BATCH[1:], BATCH[:0]])
def test_packed_rows_come_back(batch, compression):
    assert arrow_streams.unpack(arrow_streams.pack(batch, compression), compression).equals(batch)
    table = pa.Table.from_batches([batch, batch])
    assert arrow_streams.unpack_table(arrow_streams.pack(table, compression), compression).equals(table)


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_compression_covers_the_values_and_the_schema(compression):
    long = pa.record_batch({"x": np.zeros(10_000)})
    many_columns = pa.record_batch({f"a_feature_with_a_long_name_{number}": [1] for number in range(500)})
    for batch in (long, many_columns):
        assert len(arrow_streams.pack(batch, compression)) < len(arrow_streams.pack(batch)) / 2


def test_a_file_holds_batches_of_several_schemas(tmp_path):
    batches = {"train": BATCH, "eval": BATCH.drop_columns("lists")}
    with open(tmp_path / "rows", "wb") as file:
        for split, batch in batches.items():
            arrow_streams.write(file, batch, {"split": split})
    read = {metadata[b"split"].decode(): batch for batch, metadata in arrow_streams.read(str(tmp_path / "rows"))}
    assert read == batches


def test_gathering_keeps_the_rows_in_order():
    batches = [pa.record_batch({"x": np.arange(start, start + 10)}) for start in range(0, 70, 10)]
    gathered = list(arrow_streams.gather(batches, 200))
    assert [len(batch) for batch in gathered] == [30, 30, 10]
    assert pa.Table.from_batches(gathered)["x"].to_pylist() == list(range(70))
    assert list(arrow_streams.gather([], 200)) == []


def test_gathering_lets_go_of_the_batches_that_it_has_joined():
    before = pa.total_allocated_bytes()
    gathered = arrow_streams.gather((pa.record_batch({"x": pa.repeat(1, 10_000)}) for _ in range(20)), 800_000)
    first = next(gathered)
    assert pa.total_allocated_bytes() - before < 1.5 * first.nbytes
