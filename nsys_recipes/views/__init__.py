"""Show an outcome: in the terminal, as a page and as a notebook.

`sections` lists what is shown. A section's functions, from `panels` (sentences), `sheets` (tables)
and `figures`, give *views*: the types in `elements`, which say nothing of the medium. `terminal`
and `html` render those.

All but `files` and `timeline` is copied into each bundle, with `common` and most of `bundle` and
`replay`, so that its notebook runs without this package. So what is copied may import nothing else
of the package.
"""
