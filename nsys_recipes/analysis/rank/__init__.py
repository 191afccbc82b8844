"""What one rank's trace shows, once roles and waits are known. This runs on the workers.

To add an analysis, put a module here with a function under `@rank_analysis`, and declare its table
in `results/tables.py`. Its rows from all ranks then make that table, in results and in bundles.
"""
