"""Stock TFT, as the independent answer."""

import pickle

import apache_beam as beam
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tfx_bsl.public import tfxio


def analyze_and_transform(preprocessing_fn, data, spec, folder, force_tf_compat_v1=False):
    """Columns in, columns out, in row order. The transform graph is left in folder/graph, with no metadata/."""
    rows = [dict(zip(data, cells, strict=True)) for cells in zip(*data.values(), strict=True)]
    path = folder / "rows.pickle"
    context = tft_beam.Context(temp_dir=str(folder / "tmp"), force_tf_compat_v1=force_tf_compat_v1)
    with context, beam.Pipeline(runner="FnApiRunner") as pipeline:
        raw = pipeline | beam.Create(rows, reshuffle=False), tft.DatasetMetadata.from_feature_spec(spec)
        (result, _), transform_fn = raw | tft_beam.AnalyzeAndTransformDataset(preprocessing_fn)
        transform_fn | tft_beam.WriteTransformFn(str(folder / "graph"))
        result | beam.combiners.ToList() | beam.Map(lambda found: path.write_bytes(pickle.dumps(found)))
    found = pickle.loads(path.read_bytes())
    return {name: [row[name] for row in found] for name in found[0]}


def run_on_records(preprocessing_fn, pattern, schema, folder):
    """As TFX runs it: the transform graph is left in the folder, and the transformed Examples in folder/rows."""
    source = tfxio.TFExampleRecord(str(pattern), schema=schema, telemetry_descriptors=["stock"])
    with tft_beam.Context(temp_dir=str(folder / "tmp")), beam.Pipeline(runner="FnApiRunner") as pipeline:
        raw = pipeline | source.BeamSource(batch_size=1000), source.TensorAdapterConfig()
        rows, transform_fn = raw | tft_beam.AnalyzeAndTransformDataset(preprocessing_fn, output_record_batches=True)
        transform_fn | tft_beam.WriteTransformFn(str(folder))
        encoded = rows | tft_beam.EncodeTransformedDataset()
        encoded | beam.io.WriteToTFRecord(str(folder / "rows"), shard_name_template="")
