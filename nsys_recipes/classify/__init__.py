"""What each kernel is: its kind, its communicator, and that communicator's members and role."""
