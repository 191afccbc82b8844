"""Give each communicator a role, by the strongest evidence at hand.

In falling order, that is: the user's flags; what the framework states; a declared layout; and how
the communicator behaves. docs/roles.md describes each for users.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..common.errors import Notice
from ..options import Options
from . import layout_check
from .communicators import BY_ID, Communicator, Verdict, by_identity
from .endpoints import Implied
from .flags import apply_comm_roles, by_stream_flags
from .job import Job
from .joining import join_anonymous
from .layout import Contradiction, declared_layout
from .names import role_of_group
from .pipelines import job_shape, without_tied_embeddings
from .rules import judge


class Roles(NamedTuple):
    """A job's communicators with their verdicts, and what those add up to."""

    communicators: list[Communicator]
    layout: dict[str, int]  # the group size of each role that is established
    stages: dict[int, int]  # by rank, where known
    notices: list[Notice]


def _if_undisputed(by_member: list[Implied | None], words: str) -> Verdict | None:
    """The role that members imply, unless they imply several."""
    source_by_role = {implied.role: implied.by for implied in by_member if implied}
    if len(source_by_role) != 1:
        return None
    role, source = source_by_role.popitem()
    return Verdict(role, "high", words.format(source))


def _by_statement(communicator: Communicator) -> Verdict | None:
    """The group's name, a library's own kernels, or a framework's ranges."""
    endpoints = [member.endpoint for member in communicator.members]
    for description in dict.fromkeys(each.group.description for each in endpoints if each.group):
        if description and (role := role_of_group(description)):
            return Verdict(role, "high", f"the group is named {description}")
    libraries = [endpoint.library for endpoint in endpoints]
    ranges = [endpoint.ranges for endpoint in endpoints]
    by_library = _if_undisputed(libraries, "these are {} kernels")
    return by_library or _if_undisputed(ranges, "launched inside the range {}")


def _by_behaviour(communicator: Communicator) -> Verdict | None:
    """Each member's behaviour is judged alone. Those for which a rule holds must agree."""
    members = communicator.members
    votes = Counter(filter(None, (judge(member.endpoint.behaviour) for member in members)))
    if len({rule.role for rule in votes}) != 1:
        return None
    rule, count = votes.most_common(1)[0]

    why = rule.why
    if per_step := members[0].endpoint.behaviour.per_step:
        why += f"; {round(per_step, 1):g} a step"
    strides = set(np.diff(communicator.ranks).tolist())
    if len(strides) == 1 and rule.role != "other":
        why += f"; rank stride {min(strides)}"

    # TP belongs on adjacent ranks, which share the fastest links.
    is_misplaced = rule.role == "tp" and communicator.complete and strides != {1}
    has_majority = 2 * count >= len(members)
    is_sound = communicator.found_by == BY_ID and has_majority and not is_misplaced
    return Verdict(rule.role, "medium" if is_sound else "low", why)


def assign_roles(job: Job, options: Options) -> Roles:
    """Find the job's communicators, and decide each one's role."""
    communicators = [
        each.judged(by_stream_flags(each, options) or _by_statement(each) or _by_behaviour(each))
        for each in by_identity(job)
    ]
    communicators = without_tied_embeddings(job, communicators)
    notices: list[Notice] = []
    try:
        layout = declared_layout(job, options)
        if layout:
            communicators, notices = layout_check.apply_layout(communicators, layout)
    except Contradiction as contradiction:
        layout = None
        message = f"{contradiction}. The layout was not used. {layout_check.REMEDY}"
        notices = [Notice(layout_check.CODE, message)]
    # Joining gives the names that the user has seen, so --comm-role comes after it.
    communicators = apply_comm_roles(join_anonymous(job, communicators, layout), options)
    shape = job_shape(job, communicators, layout)
    return Roles(communicators, shape.sizes, shape.stages, notices)
