"""Turns the input's paths into checked batches of rows."""
