"""Fits a user's preprocessing_fn with the same passes and summaries as a recipe."""
