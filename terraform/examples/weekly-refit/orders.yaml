# For files with the columns order_id, shop, price and returned. `tftflow init --input=...` writes one for yours.
input:
  max_bad_rows: 0.1%
checks:
  - {rows: {min: 50}}
  - {unique: order_id}
  - {expect: price BETWEEN 0 AND 10000, max_failing: 0.1%}
drift:
  action: fail
  columns: {price: 0.2}
label_columns: [returned]
keep: [order_id]
features:
  price: [{fill: median}, log1p, scale_to_z_score]
  shop: [{compute_and_apply_vocabulary: {top_k: 1000, num_oov_buckets: 1}}]
