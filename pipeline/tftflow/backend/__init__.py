"""Batches as tensors, and a saved transform_fn that takes them."""
