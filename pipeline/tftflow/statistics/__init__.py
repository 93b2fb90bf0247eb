"""Descriptions of columns, and drift."""
