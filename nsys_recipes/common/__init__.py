"""Helpers that every stage may use. Nothing here knows about traces or results."""
