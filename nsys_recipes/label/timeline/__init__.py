"""One timeline for all ranks: each rank's window, and which of its steps the figures are about.

There are four sets of steps, each within the one before it. docs/concepts.md has those for users.

    whole       within --start and --end, and after --warmup: the rows of the table `steps`
    steady      of the commonest kind, without stalls and damaged records
    replayed    a few consecutive ones, on which predictions rest (replay/building/steps.py)
    typical     the steady step of median length, which figures show

The *analysed steps* are the steady ones; where no rank has steps, the window stands in for them.
Bandwidth alone also uses the *clean* steps of other kinds, as a server's prefill has large calls.
"""
