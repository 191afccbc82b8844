"""From the words of --input to reports, and from a report to its traces."""
