input: {files: ../../jobs/payments/next.csv}
history:
  past: {files: ../../jobs/payments/in.csv}
