"""A file per format, each giving the same per-rank `model.Trace`."""
