history:
  past: {complete: true}
