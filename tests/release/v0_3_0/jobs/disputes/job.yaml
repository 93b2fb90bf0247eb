# Histories in files of their own: one whose events become known later, and an as-of join. A column gives the weights.
input: {files: in.csv}
history:
  claims: {files: claims.csv, by: {card: holder}, time: {paid_at: opened_at}, known_at: settled_at}
  rates: {files: rates.csv, by: currency, time: {paid_at: valid_from}, ties: include}
weight: trust
label_columns: [fraud]
other_columns: drop
features:
  amount: [scale_to_z_score]
  lost: {from: claims.lost, steps: [{window: {within: 3d, statistic: sum}}]}
  losses: {from: claims.lost, steps: [{window: {last: 2, within: 3d}}]}
  rate: {from: rates.rate, steps: [{window: {last: 1, within: 3d, statistic: last}}, {fill: 1}]}
