"""Writing a bundle's files safely. A bundle's notebook needs none of this."""
