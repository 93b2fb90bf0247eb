"""The baseline: stock TFT on its RecordBatch path, with tfx-bsl's readers and Beam's writer.

Usage: stock_tft.py csv|tfrecord INPUT OUTPUT [Beam's flags], with benchmarks/jobs on PYTHONPATH.
"""

import os
import sys
from typing import Any

import apache_beam as beam
import clicks_module
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from tfx_bsl.public import tfxio

# With its timed flushes, the runner loses rows on their way to a worker: see docs/performance.md.
worker_handlers.DATA_BUFFER_TIME_LIMIT_MS = 0


def reader(input_format: str, pattern: str) -> Any:
    number = tf.float32 if input_format == "csv" else tf.int64
    features = {
        "label": tf.io.FixedLenFeature([], tf.int64),
        **dict.fromkeys(clicks_module.NUMBERS, tf.io.VarLenFeature(number)),
        **dict.fromkeys(clicks_module.TOKENS, tf.io.VarLenFeature(tf.string)),
    }
    shared = {"schema": tft.DatasetMetadata.from_feature_spec(features).schema, "telemetry_descriptors": ["benchmark"]}
    if input_format == "csv":
        return tfxio.CsvTFXIO(pattern, column_names=list(features), skip_header_lines=1, **shared)
    return tfxio.TFExampleRecord(pattern, **shared)


def main(input_format: str, pattern: str, output: str, *beam_flags: str) -> None:
    files = reader(input_format, pattern)
    with (
        beam.Pipeline("FnApiRunner", PipelineOptions(list(beam_flags))) as pipeline,
        tft_beam.Context(temp_dir=f"{output}/scratch"),
    ):
        batches = pipeline | files.BeamSource()
        transformed, transform_fn = (batches, files.TensorAdapterConfig()) | tft_beam.AnalyzeAndTransformDataset(
            clicks_module.preprocessing_fn, output_record_batches=True
        )
        (
            transformed
            | tft_beam.EncodeTransformedDataset()
            | beam.io.WriteToTFRecord(f"{output}/transformed_examples/part", file_name_suffix=".gz")
        )
        transform_fn | tft_beam.WriteTransformFn(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # protobuf can crash while the interpreter shuts down, which would void a finished run
