"""The changes that scenarios and fixes make. Each takes a graph and a case, and returns a case."""
