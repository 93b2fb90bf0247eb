"""Handles the events that a request brings for its windows, and fractions of a second in its times."""
