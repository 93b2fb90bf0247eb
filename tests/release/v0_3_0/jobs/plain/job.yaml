# The default steps, with one bad row. next.csv has no label.
input: {files: in.csv, max_bad_rows: 1}
splits:
  ratios: {train: 6, eval: 2, test: 2}
label_columns: [species]
output: {format: parquet}
