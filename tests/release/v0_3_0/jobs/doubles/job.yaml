# Doubles and times with fractions, in SQL, keys, steps, a window and kept columns. float32 would round each of them.
input:
  files: in.csv
  types: {sent: timestamp, logged: timestamp_ms, share: double}
lookups:
  places: {files: places.csv, "on": lon}
columns:
  paid: after - before
  micros: TIMESTAMP_DIFF(seen, sent, MICROSECOND)
history:
  near: {by: lon, time: seen}
splits:
  ratios: {train: 3, eval: 1}
keep: [id, after, sent, logged]
other_columns: drop
features:
  paid: [{fill: 0}]
  micros: []
  share: []
  before: [scale_to_z_score]
  wait: {from: [seen, sent], steps: [difference]}
  floor: {from: places.floor, steps: [{fill: 0}]}
  burst: {from: near.seen, steps: [{window: {within: 1500ms, statistic: count}}]}
  pause: {from: near.seen, steps: [{window: {last: 1, statistic: age}}, {fill: -1}]}
