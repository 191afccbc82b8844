"""Show an outcome: in the terminal, as a page and as a notebook.

`sections` lists what is shown. A section's functions, from `panels`, `sheets` and `figures`, give
`views`, which say nothing of the medium. `terminal` and `html` render those.

All but `exports` is copied into each bundle, with `common` and `results`, so that its notebook runs
without this package. So none of it may import anything else of the package.
"""
