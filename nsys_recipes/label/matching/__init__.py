"""Which kernels of different ranks are one call, and from that the clocks and the waits."""
