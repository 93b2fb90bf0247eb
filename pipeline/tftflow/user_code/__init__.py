"""A user's own function or class."""
