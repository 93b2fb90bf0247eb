# Settings that `tftflow check` takes, in the folder jobs/. Together they use every config key, and every flag and choice.
- config:
    input:
      files: [dialect/in.csv]
      format: csv
      infer_feature_shape: false
      max_bad_rows: 0.1%
      types: {a: timestamp, b: float, c: int, e: string}
      csv:
        delimiter: ;
        encoding: utf-8
        quote: '"'
        skip_rows: 1
        header: false
        column_names: [a, b, c, d, e, f, g]
        null_values: k.A.
        decimal: ","
        timestamp_formats: ["%d/%m/%Y"]
        secondary_delimiter: "|"
        multivalent_columns: [f]
    splits: {column: a, before: {train: 2024-04-01}, rest: eval, analyze: [train, eval]}
    other_columns: default
    mode: analyze_and_transform
    output: {path: "new/{date}/{run_id}", format: csv, compression: gzip, num_shards: 2, overwrite: true, statistics: false}
- config:
    input: {files: plain/in.csv, types: {watered: bool}, csv: {decimal: .}}
    filter:
      - {column: height, op: ">", value: 1}
      - {column: height, op: ">=", value: 1}
      - {column: leaves, op: "<", value: 99}
      - {column: sown, op: "<=", value: 2030-01-01}
      - {column: watered, op: "==", value: true}
      - {column: soil, op: "!=", value: peat}
      - {column: soil, op: in, value: [clay, sand]}
      - {column: soil, op: not_in, value: [peat]}
      - {column: species, op: present}
    splits: {column: species, names: [fern, moss, ivy], analyze: fern}
    defaults: {number: [scale_to_0_1], timestamp: [{date_part: year}], string: [{hash_strings: 4}], bool: [is_missing]}
- config:
    input: {files: module/in.csv, csv: {quote: none}}
    filter: [{column: fare, op: missing}]
    splits: {ratios: {train: 1, eval: 1}, by: rider}
    label_columns: tipped
    keep: rider
    drop: remark
    other_columns: keep
    features:
      whole: {from: miles, steps: [{cast: int64}, {cast: float}]}
- config:
    input: {files: steps/in.parquet}
    other_columns: drop
    features:
      photo: [{decode_image: {height: 1, width: 1, channels: 4}}]
- config:
    input: {files: module/in.csv, schema: module/output/metadata/schema.pbtxt}
    preprocessing: {module_file: module/trips.py, fn: Scaled, custom_config: {factor: 2}}
- config:
    input: {files: plain/next.csv}
    mode: transform
    transform_fn: plain/output
    drift: {max: 0.5, action: fail}

- flags: --input=plain/in.csv --input_format=auto --output=new/{date-1} --run_date=2024-06-01 --scratch_dir=scratch
- flags: --input=plain/in.csv --input_format=csv --output_format=csv --compression=gzip --num_shards=3 --overwrite=true
- flags: --input=plain/in.csv --label_columns=species,watered --max_bad_rows=25 --mode=analyze --statistics=false
- flags: --input=records/*.gz --input_format=tfrecord --output_format=tfds --compression=none --overwrite=skip
- flags: --input=sequences/in.tfrecord --input_format=sequence_example --output_format=tfrecord --overwrite=false
- flags: --input=steps/next.parquet --input_format=parquet --output_format=parquet --compression=auto --statistics=true
- flags: --input=module/in.csv --schema=module/output/metadata/schema.pbtxt --infer_feature_shape=true
- flags: --input=plain/in.csv --infer_feature_shape=false --mode=analyze_and_transform --direct_num_workers=2
- flags: --input=module/in.csv --module_file=module/trips.py --preprocessing_fn=Scaled --custom_config={"factor":2}
- flags: --input=plain/next.csv --mode=transform --transform_fn=plain/output --max_drift=0.2 --on_drift=warn
- flags: --config=scored/job.yaml --on_drift=fail
