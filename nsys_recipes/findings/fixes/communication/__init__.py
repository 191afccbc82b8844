"""The fixes for time in communication."""
