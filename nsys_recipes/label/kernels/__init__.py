"""What each kernel is: its kind, phase, class, range and operator."""
