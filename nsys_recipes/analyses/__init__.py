"""One folder for each question of a user. Each measures, detects and words its own topic.

They read only the labelled job. To add an analysis of one rank, write a function under
`@rank_analysis` and declare its table in `bundle/tables.py`. Its rows from all ranks then make that
table, in results and in bundles.

A rank's *analysed steps* are its steady steps, or its window if there are no steps. A column
`step_ns` is time within those. *Empty* is the state in which a GPU runs no kernel.
"""
