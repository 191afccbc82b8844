"""The bundle, a recipe's output folder: the schema of its tables and summary, and its reader.

`tables` and `summary` declare all that a bundle holds. Tables, columns and keys may be added there
but not renamed or removed. docs/bundle.md is checked against them.
"""
