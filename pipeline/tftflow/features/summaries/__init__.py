"""Summaries of a column, in NumPy and Arrow. Each is made from one batch, and merges with those of other batches."""
