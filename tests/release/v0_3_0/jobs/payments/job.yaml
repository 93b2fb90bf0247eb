# A history of the input's own rows with every statistic, a lookup, repeated rows and balanced weights.
input: {files: in.csv}
lookups:
  shops: {files: shops.csv, "on": shop}
dedup: id
history:
  past: {by: card, time: paid_at}
checks:
  - {expect: amount > 0 OR amount IS NULL}
splits:
  ratios: {train: 4, eval: 1}
weight: balanced
label_columns: [outcome]
keep: [id]
other_columns: drop
features:
  amount: [{fill: median}, log1p, scale_to_z_score]
  shop: [{compute_and_apply_vocabulary: {num_oov_buckets: 1}}, one_hot]
  device: [{hash_strings: 4}, one_hot]
  rent: {from: shops.rent, steps: [scale_to_z_score]}
  town: {from: shops.town, steps: [compute_and_apply_vocabulary, one_hot]}
  tries: {from: past.paid_at, steps: [{window: {within: 1d, statistic: count}}]}
  idle: {from: past.paid_at, steps: [{window: {last: 1, statistic: age}}, scale_to_z_score]}
  spent: {from: past.amount, steps: [{window: {within: 2d, statistic: sum}}, log1p]}
  usual: {from: past.amount, steps: [{window: {within: 2d, statistic: mean}}, {fill: mean}]}
  least: {from: past.amount, steps: [{window: {last: 3, statistic: min}}, {fill: 0}]}
  most: {from: past.amount, steps: [{window: {last: 3, within: 1d, statistic: max}}, {fill: 0}]}
  spread: {from: past.amount, steps: [{window: {within: 2d, statistic: std}}, {fill: 0}]}
  before: {from: past.amount, steps: [{window: {within: 2d, statistic: last}}, {fill: 0}]}
  places: {from: past.shop, steps: [{window: {within: 2d, statistic: distinct}}]}
output: {format: parquet}
