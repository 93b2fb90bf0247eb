# For files with the columns order_id, ordered_at, shop, price and returned. `tftflow init` writes one for yours.
input:
  max_bad_rows: 0.1%
history:
  by_shop: {by: shop, time: ordered_at}
checks:
  - {rows: {min: 50}}
  - {unique: order_id}
  - {expect: price BETWEEN 0 AND 10000, max_failing: 0.1%}
drift:
  action: fail
  columns: {price: 0.2, shop_orders: 0.4}  # the first week of a fit has short windows
label_columns: [returned]
keep: [order_id]
other_columns: drop
features:
  shop_orders: {from: by_shop.ordered_at, steps: [{window: {within: 7d, statistic: count}}, log1p]}
  price: [{fill: median}, log1p, scale_to_z_score]
  shop: [{compute_and_apply_vocabulary: {top_k: 1000, num_oov_buckets: 1}}]
