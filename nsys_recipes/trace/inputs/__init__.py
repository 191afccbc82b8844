"""Find the reports that --input names, and open each report's traces."""
