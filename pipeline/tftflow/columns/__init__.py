"""Turns the cells of a file or a request into typed values."""
