history:
  claims: {files: claims.csv}
  rates: {files: rates.csv}
