# Semicolons, decimal commas and day-first dates, all detected. No date in next.csv tells the day from the month.
input:
  files: in.csv
  csv: {null_values: [k.A.], secondary_delimiter: "|", multivalent_columns: [Merkmale]}
splits: {column: Datum, before: {train: 2024-04-01}, rest: eval}
label_columns: [Ziel]
features:
  Monat: {from: Datum, steps: [{date_part: month}]}
output: {format: csv}
