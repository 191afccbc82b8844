"""Which recordings make one job, and the rank number of each."""
