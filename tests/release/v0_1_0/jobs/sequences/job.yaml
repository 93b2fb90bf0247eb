# SequenceExamples, fitted without writing rows or statistics.
input: {files: in.tfrecord}
mode: analyze
output: {statistics: false}
