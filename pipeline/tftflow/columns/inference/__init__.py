"""Infers each column's type, shape and format from a sample of the input."""
