"""The page, the notebook and the trace for Perfetto, as files."""
