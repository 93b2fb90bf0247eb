"""Every format, by its name in the settings."""

from tftflow.formats.avro.reader import AvroInput
from tftflow.formats.base import InputFormat, OutputFormat
from tftflow.formats.bigquery.reader import BigQueryInput
from tftflow.formats.csv.reader import CsvInput
from tftflow.formats.csv.writer import CsvOutput
from tftflow.formats.jsonl.reader import JsonLinesInput
from tftflow.formats.parquet.reader import ParquetInput
from tftflow.formats.parquet.writer import ParquetOutput
from tftflow.formats.tfds.writer import TfdsOutput
from tftflow.formats.tfrecord.reader import ExampleInput, SequenceExampleInput
from tftflow.formats.tfrecord.writer import ExampleOutput

INPUT_FORMATS: dict[str, InputFormat] = {
    input_format.name: input_format
    for input_format in (
        CsvInput(),
        ExampleInput(),
        SequenceExampleInput(),
        ParquetInput(),
        JsonLinesInput(),
        AvroInput(),
        BigQueryInput(),
    )
}
OUTPUT_FORMATS: dict[str, OutputFormat] = {
    "csv": CsvOutput(),
    "tfrecord": ExampleOutput(),
    "tfds": TfdsOutput(),
    "parquet": ParquetOutput(),
}
