"""The names that all stages share."""

PARALLELISMS = ("tp", "pp", "dp", "ep", "cp")
ROLES = (*PARALLELISMS, "other", "unknown")
STATES = ("compute", "communicate", "overlap", "empty", "graph")
# What a kernel or a whole-traced graph can be counted as. Tables store the position in this tuple.
LABELS = (*ROLES, "compute", "graph")
COMPUTE, GRAPH = LABELS.index("compute"), LABELS.index("graph")
# The slices of the pie, in drawing order.
PARTS = ("compute", *ROLES, "graph", "empty")
BUNDLE_FORMAT = 1


def title(name: str) -> str:
    """A role, state or slice as it is shown."""
    return name.upper() if name in PARALLELISMS else name.capitalize()
