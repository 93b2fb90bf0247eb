# Examples, split by file, written as a TensorFlow Datasets folder.
input:
  files: {train: train.tfrecord.gz, eval: eval.tfrecord}
label_columns: [clicked]
defaults:
  number: [{fill: mean}, scale_to_0_1]
output: {format: tfds}
