history:
  seen: {files: in.csv}
