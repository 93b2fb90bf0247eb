history:
  past: {files: in.csv}
