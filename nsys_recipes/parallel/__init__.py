"""Where the work runs, and the tasks that workers are given."""
