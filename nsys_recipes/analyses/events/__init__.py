"""What ran on each GPU? The table `events`, with a row for each kernel and all its labels."""
