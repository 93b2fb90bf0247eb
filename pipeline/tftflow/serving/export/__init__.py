"""Writes an export: its folder, its SavedModel, and the part of the fit that it carries for scoring files."""
