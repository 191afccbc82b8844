"""Lining up the calls of two members of a communicator."""
