"""Cells as a file holds them, and the typed columns that they become."""
