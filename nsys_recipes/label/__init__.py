"""What each thing is: kernels, ranges, steps, ranks, communicators and their roles.

A worker does all that needs one rank's trace, in `rank.scan_trace`. The coordinator then makes a
job of the ranks (`job.assemble_job`) and gives its communicators roles (`roles.assign_roles`).
"""
