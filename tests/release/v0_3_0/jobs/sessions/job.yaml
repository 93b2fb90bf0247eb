# Each user's last rows are held out, and a row has the items before it as a padded list.
input:
  files: in.csv
  types: {at: timestamp}
history:
  seen: {by: user, time: at}
splits: {by: [user], time: at, last: {eval: 1, test: 1}}
keep: [user]
other_columns: drop
features:
  item: [{compute_and_apply_vocabulary: {shared: items}}]
  earlier:
    from: seen.item
    steps: [{window: {last: 3}}, {compute_and_apply_vocabulary: {shared: items}}, {pad: {length: 3, side: left}}]
