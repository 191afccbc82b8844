"""The figures: steps, states, waits, stragglers, findings and metrics."""
