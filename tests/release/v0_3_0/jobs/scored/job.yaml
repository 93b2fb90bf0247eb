# What transform mode wrote, which holds a copy of the fit.
input: {files: in.csv}
transform_fn: ../plain/output
output: {format: csv, compression: gzip}
