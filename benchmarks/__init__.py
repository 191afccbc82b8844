"""Measure speed and memory beside peers, and generate jobs whose right answers are known."""
