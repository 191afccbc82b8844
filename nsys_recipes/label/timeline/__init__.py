"""One timeline for all ranks: the windows, the steps' numbers, and which steps are steady."""
