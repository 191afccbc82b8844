"""Conclusions from the tables: stragglers, findings, warnings, metrics and comparisons."""
