"""Build the dependency graph from the labelled trace. A bundle's notebook needs none of this."""
