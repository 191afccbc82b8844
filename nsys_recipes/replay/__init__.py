"""Replay a job's dependency graph, as recorded or with changes. docs/planning.md has the method.

This needs only the graph's tables, so it also works on a bundle, without the reports.
"""
