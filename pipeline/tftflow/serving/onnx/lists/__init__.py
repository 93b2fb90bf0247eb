"""The rules for sparse and ragged tensors, and for the searching, sorting and summing by segment that they use."""
