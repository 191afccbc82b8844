"""What a rank's host does between its launches, and where in the program that is."""
