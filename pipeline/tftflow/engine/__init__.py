"""Plain functions that fit a recipe on batches, save it, and apply a saved graph."""
