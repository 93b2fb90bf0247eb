# job.yaml's label and splits, with features from the flight's own columns alone: no lookup, history or time zone.
input: {files: flights/*.csv}
columns:
  late: arr_delay > 15
filter:
  - {column: arr_delay, op: present}
splits: {column: time_hour, before: {train: 2013-11-01}, rest: eval}
label_columns: [late]
other_columns: drop
features:
  carrier: [{compute_and_apply_vocabulary: {num_oov_buckets: 1}}]
  hour: {from: time_hour, steps: [{date_part: {part: hour, cyclic: true}}]}
  route: {from: [origin, dest], steps: [cross, {compute_and_apply_vocabulary: {num_oov_buckets: 1}}]}
  distance: [scale_to_z_score]
  origin: [{compute_and_apply_vocabulary: {num_oov_buckets: 1}}]
  dest: [{compute_and_apply_vocabulary: {num_oov_buckets: 1}}]
  departs: {from: sched_dep_time, steps: [scale_to_0_1]}
output: {path: "out/baseline-{date}"}
