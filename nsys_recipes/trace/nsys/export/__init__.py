"""Have nsys export a report, and read the tables of an export."""
