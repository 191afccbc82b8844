"""Views of one result: figures, notebook, page, terminal and bundle."""
