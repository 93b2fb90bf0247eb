"""Fits a transform_fn on batches, saves it, and applies it to batches."""
