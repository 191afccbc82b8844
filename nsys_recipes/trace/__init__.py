"""Read profilers' files into `model.Trace`. Each format's folder here registers its own readers."""
