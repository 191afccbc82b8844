"""The fixes for a pipeline's stages and schedule."""
