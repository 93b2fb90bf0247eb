history:
  near: {files: in.csv}
