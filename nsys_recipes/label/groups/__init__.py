"""Which ranks form each communicator, what its role is, and the job's layout."""
