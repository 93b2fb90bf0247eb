# Will a flight arrive more than 15 minutes late? README.md has the commands.
input: {files: flights/*.csv}
lookups:
  planes: {files: planes.csv, on: tailnum, columns: [year, seats]}
  weather: {files: weather.csv, on: {origin: airport, time_hour: hour}, columns: [visib]}
columns:
  late: arr_delay > 15
  plane_age: EXTRACT(YEAR FROM time_hour) - planes.year
filter: ["arr_delay IS NOT NULL"]
splits: {column: time_hour, before: {train: 2013-11-01}, rest: eval}
sample: {fraction: 0.3, where: NOT late, splits: [train], weight: sample_weight}
label_columns: [late]
other_columns: drop  # dep_delay, air_time and the like are not known before the flight
features:
  plane_age: [{fill: median}, {bucketize: 8}]
  age_by_carrier: {from: [{feature: plane_age}, carrier], steps: [cross, {hash_strings: 256}]}
  seats: {from: planes.seats, steps: [scale_to_z_score]}
  visibility: {from: weather.visib, steps: [scale_to_z_score]}
  hour: {from: time_hour, steps: [{date_part: {part: hour, cyclic: true, time_zone: America/New_York}}]}
  route_risk: {from: [origin, dest], steps: [cross, {target_encode: {label: late}}]}
  usual_distance: {from: distance, steps: [{aggregate: {key: carrier, statistic: mean}}, scale_to_z_score]}
  origin: [{compute_and_apply_vocabulary: {shared: airports, num_oov_buckets: 1}}]
  dest: [{compute_and_apply_vocabulary: {shared: airports, num_oov_buckets: 1}}]
  departs: {from: sched_dep_time, steps: [{python: "steps.py:minutes"}, scale_to_0_1]}
output: {path: "out/{date}", shuffle: true}
