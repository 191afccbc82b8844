"""Having nsys export a report, and reading the tables of an export."""
