"""The order of the work: from the flags to a finished bundle."""
