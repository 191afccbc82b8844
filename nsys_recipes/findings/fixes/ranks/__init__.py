"""The fixes for ranks that compute longer than their peers."""
