"""Summarizes columns, and measures them against the config's checks and against the fitted data."""
