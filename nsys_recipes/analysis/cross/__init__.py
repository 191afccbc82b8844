"""What takes several ranks: which kernel met which, the clocks, the waits and one timeline."""
