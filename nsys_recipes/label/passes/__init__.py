"""What the order of a rank's passes shows: its schedule, and its place in its pipeline."""
