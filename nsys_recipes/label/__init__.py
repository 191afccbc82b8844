"""The first half of the program: infer what everything in a job's traces is.

`labelling.label_job` runs it all, and its result is cached. The second half reads only that:

    job.LabelledJob     the ranks, communicators, matched calls and steps
    rank.LabelledRank   one rank's events, each with its phase, class, range, role and wait
"""
