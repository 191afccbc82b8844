"""The fixes for time in which a GPU waits for its host."""
