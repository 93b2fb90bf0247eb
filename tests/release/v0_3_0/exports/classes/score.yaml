input: {files: ../../jobs/plain/next.csv}
