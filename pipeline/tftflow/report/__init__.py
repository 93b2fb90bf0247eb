"""Tells what a run did to its data: its statistics, checks and drift, report.html, and how two outputs differ."""
