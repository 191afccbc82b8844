"""The fixes that make kernels quicker."""
