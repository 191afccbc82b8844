"""Figures that a capture does not show, and that a prediction therefore supposes.

Each is an array of three: the likely value, the one that makes the step shortest, and the one that
makes it longest. All durations in the model carry that axis, so one replay gives a step's range.
They were set on the recordings that docs/validation.md lists as developed on.
"""

import numpy as np

from ...common.arrays import Array

LIKELY = 0
SURE = np.ones(3)


def supposed(likely: float, at_best: float, at_worst: float) -> Array:
    """Make a supposed figure."""
    return np.array([likely, at_best, at_worst], float)


def loss_beside_an_exchange(share: float) -> Array:
    """Suppose the part of its time beside a send or a receive that compute loses.

    That kernel holds `share` of the multiprocessors, or 0 if that is unknown. Compute loses up to
    twice as much, as kernels that would just fill the GPU then need another wave.
    """
    likely = min(2 * share, 0.25) if share else 0.15
    return supposed(likely, likely / 5, likely + 0.1)


# A weight pass against the backward pass's matrix products, of which it has half. It also adds up
# the gradients. The less there is to put off, the less of the bubble it fills.
WEIGHT_PASS_OF_PRODUCTS = supposed(0.6, 0.6, 0.5)

# The two halves of a split backward pass against the whole one.
SPLIT_BACKWARD = supposed(1.03, 1, 1.06)
JOINED_BACKWARD = supposed(0.97, 0.94, 1)

# A repeated forward pass against the first.
RECOMPUTED_FORWARD = supposed(1, 0.85, 1.1)

# With TP halved, kernels are twice as large, and at best a little more efficient.
LARGER_KERNELS = supposed(1, 0.92, 1.03)

# On more GPUs, more ranks can be late, and they share more of the hosts and the links.
MORE_GPUS = supposed(1, 1, 1.15)

# The same transfer in another run.
TRANSFER_OF_A_RERUN = supposed(1, 0.85, 1.1)

# A larger group sends more through its ring, but uses its links better. So its transfer grows by
# this power of what each rank sends.
POWER_OF_THE_RING = supposed(0.75, 0.6, 1.1)

# Beside its launches, a pass takes its host as long as so many launches do.
LAUNCHES_OF_A_PASS = supposed(30, 20, 45)

# If all backward passes are split, the host's time grows by this part.
HOST_TIME_TO_SPLIT = supposed(1.1, 0.7, 1.5)

# Once the host waits for each exchange, a pass begins with a gap as long as so many launches.
LAUNCHES_OF_A_RESTART = supposed(30, 10, 60)

# A transfer of a role that the capture lacks, against one of another role at the same bandwidth.
OTHER_ROLE = supposed(1, 0.65, 1.4)

# Between nodes, in bytes per ns for each GPU: a link of 400 Gb/s at four fifths of its rate, and at
# worst one of 100 Gb/s.
NETWORK_BANDWIDTH = supposed(40, 50, 10)

# Without a pipeline, the head's product may have the name of a layer's, and then counts only as the
# mean of those. The real head is longer by so many layers.
HIDDEN_HEAD_LAYERS = supposed(0, 0, 1)

# The bytes of a gradient as DP reduces it, if the capture has no DP: it is BF16 or FP32.
GRADIENT_BYTES = supposed(3, 2, 4)
