"""The names that all stages share. docs/concepts.md says what they mean."""

from enum import Enum, IntEnum

TRACE = "compute_comm_trace"
PACE = "new_metric_overlap"
COMPARE = "compute_comm_compare"

PARALLELISMS = ("tp", "pp", "dp", "ep", "cp")
ROLES = (*PARALLELISMS, "other", "unknown")
STATES = ("compute", "communicate", "overlap", "empty", "graph")

# What a kernel or a whole-traced graph can be counted as. Arrays store the position in this tuple.
LABELS = (*ROLES, "compute", "graph")
COMPUTE = LABELS.index("compute")
GRAPH = LABELS.index("graph")

# The slices of the pie, in drawing order.
PARTS = ("compute", *ROLES, "graph", "empty")

# What a kernel is for. Arrays store the position in these tuples.
PHASES = ("unknown", "forward", "backward", "optimizer")
ARITHMETIC_CLASSES = ("gemm", "attention", "convolution")
MEMORY_BOUND_CLASSES = ("norm", "elementwise", "reduction", "copy")
CLASSES = (*ARITHMETIC_CLASSES, *MEMORY_BOUND_CLASSES, "optimizer", "communication", "other")
CLASS_WORDS = {
    "gemm": "matrix products",
    "attention": "attention kernels",
    "convolution": "convolutions",
    "norm": "norms",
    "elementwise": "elementwise kernels",
    "reduction": "reductions",
    "copy": "copy kernels",
    "optimizer": "optimizer kernels",
    "communication": "communication kernels",
    "other": "unclassified kernels",
}

# The pipeline schedules, by their names in scenarios and in the summary.
SCHEDULE_TITLES = {
    (ONE_F_ONE_B := "1f1b"): "1F1B",
    (GPIPE := "gpipe"): "GPipe",
    (INTERLEAVED := "interleaved"): "interleaved 1F1B",
    (INTERLEAVED_ZERO_BUBBLE := "interleaved-zero-bubble"): "interleaved zero-bubble",
    (ZBV := "zbv"): "ZBV",
    (DUALPIPEV := "dualpipev"): "DualPipeV",
}
PASS_KINDS = ("forward", "backward", "weight")

# Why a GPU is empty.
IDLE_WORDS = {
    "host": "waiting for the host to launch",
    "sync": "blocking synchronisations",
    "launch": "launch latency",
    "copy": "copies",
    "event": "waiting for events",
    "queued": "gaps between queued kernels",
    "held": "launched work that does not start, as when another process has the GPU",
    "unknown": "of unknown cause",
    "earlier": "work from before the capture, which is not recorded",
}
IDLE_CAUSES = tuple(IDLE_WORDS)


class Activity(IntEnum):
    """What a host is doing. Bundles store these numbers, so they may only be added to."""

    LAUNCHING = 0  # launching kernels, with the little work that lies between launches
    CODE = 1  # a long stretch of other code
    READBACK = 2  # a blocking copy to the host, and the code that follows it
    LOADER = 3
    OPTIMIZER = 4  # an update on the CPU
    ALLOCATOR = 5
    MESSAGES = 6  # between hosts, by MPI or Gloo
    COLLECTOR = 7  # Python's garbage collector
    PAGEABLE = 8  # a copy to the GPU from memory that is not pinned
    PLANNING = 9  # cuDNN plans its attention for a shape that it has not seen


class GraphSource(Enum):
    """Where the labels of a CUDA graph's kernels come from, by its name in the summary."""

    CAPTURE = "capture"
    EAGER_PASS = "eager-pass"
    EAGER_TRACE = "eager-trace"
    MANIFEST = "manifest"
    NODE_LABELS = "node-labels"
    REPETITION = "repetition"  # which only gives layers
    NONE = "none"


# Who wrote a kernel, where that tells whether a compiler could fuse it.
EAGER = "eager"  # one of PyTorch's own operators
INDUCTOR = "inductor"  # torch.compile

# The levels of GPU memory. Each contains the one before it.
MEMORY_LEVELS = ("allocated_bytes", "reserved_bytes", "device_bytes")

# The separator of the names in a path of nested ranges, and the path of what lies in no range.
PATH_SEPARATOR = " / "
NO_RANGE = "(no range)"

# Begins a path's last name where only the next kernel locates a gap, as in "before gemm".
BEFORE = "before "

# What one step can be known to be.
UPDATE = "update"
FORWARD_PASS = "forward pass"
KINDS_OF_SERVING_STEPS = ("prefill", "decode", "mixed")

# Parts of the text that says how the steps were found: the text for steps found by the optimizer's
# updates, and the opening of a reason to doubt the steps.
BY_UPDATES = "the optimizer's kernels"
STEP_DOUBT = "(which could be"

# How the trace that --perfetto writes begins, by which it is told from a profiler's.
OWN_TRACE_OPENING = b'{"otherData":{"generator":"nsys-recipes"}'

NS_PER_US = 10**3
NS_PER_MS = 10**6
NS_PER_S = 10**9
BYTES_PER_GB = 1e9
FLOP_PER_NS_AT_ONE_TFLOPS = 1e3

# A value in a run's params file, and what stands for one that could be a secret.
Parameter = str | float | bool | None
WITHHELD = "(withheld)"

FINDING_KINDS = (
    *("hang", "stall", "straggler", "imbalance", "slow-link", "slow-stage", "late-peer"),
    *("host-bound", "empty", "compute", "graph", "overlap", "prefill", "memory", "plan", *ROLES),
)

# How the warning of missing ranks ends if `record` timed them all.
OTHERS_MEASURED = "but their steps were measured"


def title(name: str) -> str:
    """Return the name of a role, state or slice of the pie as it is shown: TP, Compute."""
    return name.upper() if name in PARALLELISMS else name.capitalize()


# How a figure is known: from the trace, or by supposing what that lacks.
MEASURED, ESTIMATED = "measured", "estimated"
