"""The matching of kernels across ranks into calls, and the clocks and waits that follow from it."""
