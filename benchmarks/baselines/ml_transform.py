"""Beam's MLTransform on the steps of the click job that it has: z-scores and vocabularies.

It has no reader, imputer or Example writer, so those are the plain Python that its users write.
Usage: ml_transform.py INPUT OUTPUT [Beam's flags]
"""

import os
import sys
from typing import Any

import apache_beam as beam
import tensorflow as tf
from apache_beam.ml.transforms.base import MLTransform
from apache_beam.ml.transforms.tft import ComputeAndApplyVocabulary, ScaleToZScore
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import worker_handlers

worker_handlers.DATA_BUFFER_TIME_LIMIT_MS = 0  # as in stock_tft.py

NUMBERS = [f"i{index}" for index in range(13)]
TOKENS = [f"c{index}" for index in range(26)]


def parse(line: str) -> dict[str, Any]:
    label, *cells = line.split(",")
    numbers = {name: float(cell or 0) for name, cell in zip(NUMBERS, cells, strict=False)}
    return {"label": int(label), **numbers, **dict(zip(TOKENS, cells[len(NUMBERS) :], strict=True))}


def encode(row: Any) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    features["label"].int64_list.value.append(row.label)
    for name in NUMBERS:
        features[name].float_list.value.extend(getattr(row, name))
    for name in TOKENS:
        features[name].int64_list.value.extend(getattr(row, name))
    return example.SerializeToString()


def main(path: str, output: str, *beam_flags: str) -> None:
    steps = [
        ScaleToZScore(NUMBERS),
        ComputeAndApplyVocabulary(TOKENS, frequency_threshold=5, num_oov_buckets=1, vocab_filename="vocabulary"),
    ]
    with beam.Pipeline("FnApiRunner", PipelineOptions(list(beam_flags))) as pipeline:
        (
            pipeline
            | beam.io.ReadFromText(path, skip_header_lines=1)
            | beam.Map(parse)
            | MLTransform(write_artifact_location=f"{output}/artifacts", transforms=steps)
            | beam.Map(encode)
            | beam.io.WriteToTFRecord(f"{output}/transformed_examples/part", file_name_suffix=".gz")
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # protobuf can crash while the interpreter shuts down, which would void a finished run
