"""Check the communicators against a declared layout, and let it settle the roles that fit."""

from ...common.errors import Notice
from ...common.text import rank_list, some
from .clues import ROLES_BY_TRAFFIC
from .communicators import BY_ID, Communicator, Verdict
from .layout import FROM_FLAG, Contradiction, Layout

CODE = "layout-contradiction"
REMEDY = "Check --layout and --rank-order."

# HSDP splits DP into replicas and shards, and hierarchical CP splits CP likewise.
_HAVE_SUBGROUPS = ("dp", "cp")


def _fits(communicator: Communicator, role: str, group: tuple[int, ...]) -> bool:
    """Say whether the communicator can be this group of the layout."""
    ranks, size = communicator.ranks, communicator.size
    if not set(ranks) <= set(group):
        return False
    if role == "pp":  # unbatched sends use a communicator for each pair of stages
        return (size or 0) <= len(group)
    if role == communicator.role and role in _HAVE_SUBGROUPS:
        return len(group) % (size or len(group)) == 0
    if size == len(ranks):
        return ranks == group
    return size in (None, len(group))


def _role_by_members(communicator: Communicator, layout: Layout) -> str | None:
    """Find the role whose group in the layout fits the communicator's members, if they tell one.

    That is its present role if it fits, else the only one that does. Raises `Contradiction` if it
    has a role and no group fits.
    """
    ranks, role = communicator.ranks, communicator.role
    members_are_known = communicator.found_by == BY_ID and (len(ranks) > 1 or communicator.size)
    spans_the_job = communicator.size == layout.world_size and role == "unknown"
    if not (members_are_known or spans_the_job):
        return None
    fitting = [
        possible
        for possible in ROLES_BY_TRAFFIC[communicator.op]
        if any(_fits(communicator, possible, group) for group in layout.groups(possible, ranks[0]))
    ]
    if role in fitting:
        return role
    if len(fitting) == 1:
        return fitting[0]
    # Megatron sends over the world's communicator.
    sends_over_world = role == "pp" and communicator.size == layout.world_size
    if fitting or role == "unknown" or sends_over_world:
        return None
    groups = layout.groups(role, ranks[0])
    declared = f"has {rank_list(groups[0])} there" if groups else f"has no {role.upper()}"
    raise Contradiction(
        f"The layout {layout} {declared}, but the {role.upper()} communicator "
        f"{communicator.name} has {rank_list(ranks)}"
    )


def _check(communicator: Communicator, layout: Layout) -> tuple[Verdict | None, list[str]]:
    """Return the layout's verdict on one communicator, and the ways the trace disputes it."""
    name = communicator.name
    role, confidence, why = communicator.verdict
    if role == "other" or confidence == "given":
        return None, []
    disputes = []
    # A recorded command may leave a size to a file or a default, so only --layout is complete.
    is_undeclared = role in ("tp", "pp", "cp", "ep") and layout.sizes.get(role, 1) == 1
    is_undeclared |= role == "dp" and layout.sizes.get("dp") == 1 and not layout.groups("dp", 0)
    if is_undeclared and layout.source == FROM_FLAG:
        disputes.append(f"{name} is {role.upper()} ({why}), which the layout does not have")

    declared = _role_by_members(communicator, layout)
    if declared is None:
        return None, disputes
    agrees = role in (declared, "unknown")
    if not agrees:
        disputes.append(
            f"it makes {name} {declared.upper()}, but the trace says {role.upper()} ({why})"
        )
    if confidence == "high":
        return None, disputes
    evidence = f"its members are a {declared.upper()} group of {layout}"
    return Verdict(declared, "high" if agrees else "low", evidence), disputes


def apply_layout(
    communicators: list[Communicator],
    layout: Layout,
) -> tuple[list[Communicator], list[Notice]]:
    """Return the communicators with the layout's verdicts, and a notice if the trace disputes it.

    Raises `Contradiction` if a communicator's members are no group of the layout at all.
    """
    judged = []
    disputes = []
    for communicator in communicators:
        verdict, own_disputes = _check(communicator, layout)
        judged.append(communicator.judged(verdict))
        disputes += own_disputes
    if not disputes:
        return judged, []
    return judged, [
        Notice(CODE, f"The layout {layout} may be wrong: {some(disputes, 2)}. {REMEDY}")
    ]
