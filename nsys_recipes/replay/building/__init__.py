"""Build the dependency graph from the labelled job. A bundle's notebook needs none of this."""
