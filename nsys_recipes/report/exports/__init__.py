"""Write an outcome to disk, as a bundle."""
