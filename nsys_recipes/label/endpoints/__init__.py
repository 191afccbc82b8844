"""One rank's end of each communicator: its kernels, their calls and how they behave."""
