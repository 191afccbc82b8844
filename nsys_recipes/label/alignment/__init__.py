"""Line up the collectives of two ranks, when the trace does not number them.

All members of a communicator issue their calls in one order. Their captures begin at different
calls, so two sequences differ by a *shift*: call `i` of one is call `i + shift` of the other.

    a              [0] [1] [2] [3]
    b      [0] [1] [2] [3] [4] [5]        shift 2

At the right shift the operations and sizes agree, each pair of kernels runs together, and the
pairs end a steady distance apart. `pairings` measures those three things for candidate shifts.
The other modules each put one question to it:

    membership    Are these two ranks members of one communicator?
    offsets       They are. How far apart are their clocks?
    collectives   The clocks agree. Which kernel is which?

Sends and receives need not run together, so `messages` pairs them by causality.
"""
