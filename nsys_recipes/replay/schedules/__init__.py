"""Pipeline schedules, for scenarios that change the micro-batches or the stages' layers."""
