# Settings that `tftflow check` takes, in the folder jobs/. With the earlier releases', they use every key, flag and choice.
- config:
    input:
      files: payments/in.csv
      csv: {header_rows: 1, total_row: false, first_year: 1950}
      bigquery: {where: null, max_bytes_billed: 1000000}
    dedup: [id]
    history:
      past: {by: [card], time: paid_at, complete: true}
      again: {files: payments/in.csv, format: csv, types: {amount: double}, csv: {delimiter: ","}, by: card, time: paid_at}
    splits: {by: card, time: paid_at, last: {eval: 2}}
    label_columns: outcome
    weight: balanced
    other_columns: drop
    features:
      tries: {from: past.paid_at, steps: [{window: {within: 2w, statistic: count}}]}
      spent: {from: again.amount, steps: [{window: {within: 15m, statistic: sum}}]}
    output: {format: csv, escape_formulas: false}
- config:
    input: {files: module/in.csv}
    preprocessing: {module_file: module/trips.py, fn: Scaled, custom_config: {factor: 2}, unseen: tft}
- config:
    input: {files: plain/next.csv}
    mode: predict
    model: ../exports/classes/export

- flags: --input=plain/next.csv --mode=predict --model=../exports/classes/export
- flags: --input=plain/in.csv --export=onnx
- flags: --input=../plants.avro --input_format=avro
