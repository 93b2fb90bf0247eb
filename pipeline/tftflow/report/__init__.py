"""A finished run as a page, or as text."""
