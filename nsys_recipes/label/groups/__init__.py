"""The job's communicators: which ranks form each, what its role is, and the job's layout."""
