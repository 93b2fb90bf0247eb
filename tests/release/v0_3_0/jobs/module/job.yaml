# User code with a sibling module and a computed column, split by a key.
input: {files: in.csv}
columns: {rate: fare / miles}
splits:
  ratios: {train: 7, eval: 3}
  by: [rider]
label_columns: [tipped]
keep: [rider]
preprocessing:
  module_file: trips.py
  custom_config: {buckets: 3}
output: {compression: none}
