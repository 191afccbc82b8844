"""Give each communicator a role, by the strongest evidence at hand.

In falling order, that is: the user's flags; what the framework states; a declared layout; and how
the communicators behave and lie in the grid of ranks. docs/concepts.md describes it for users.
"""

from typing import NamedTuple

from ...common.decisions import deciding, note
from ...common.errors import Notice
from ...options import Options
from ...parallel.executor import Executor
from ...trace.model import NONE
from ..endpoints.endpoints import Implied
from ..kernels.framework_names import role_of_group
from ..ranks.job import Job
from . import layout_check
from .absent import with_absent_members, with_the_only_dp
from .communicators import Communicator, Verdict, by_identity
from .flags import apply_comm_roles, by_stream_flags
from .grid import decide_together
from .inference import infer_layout
from .joining import join_anonymous, with_timed_sizes
from .layout import Contradiction, Layout, Ranks, declared_layout
from .noted import with_noted_members
from .shape import job_shape


class Roles(NamedTuple):
    """A job's communicators with their verdicts, and what those add up to."""

    communicators: list[Communicator]
    layout: dict[str, int]  # the group size of each role that is established
    pipelines: dict[int, Ranks]  # by recorded rank, its pipeline's ranks; NONE for an unknown one
    stages: dict[int, int]  # and its stage
    notices: list[Notice]
    inferred: tuple[str, ...] = ()  # the roles whose size is neither recorded nor declared

    def pipeline_of(self, rank: int) -> Ranks:
        """Return the ranks of a rank's pipeline. It is empty unless all are known."""
        pipeline = self.pipelines.get(rank, ())
        return () if NONE in pipeline else pipeline

    @property
    def has_all_stages(self) -> bool:
        """Whether the job has a pipeline of known depth, and a rank of each stage was recorded."""
        return len(set(self.stages.values())) == self.layout.get("pp")

    @property
    def may_have_stages(self) -> bool:
        """Whether the job has a pipeline, or communication of unknown role that could be one's."""
        return any(each.role in ("pp", "unknown") for each in self.communicators)


def _if_undisputed(by_member: list[Implied | None], words: str) -> Verdict | None:
    """Return the role that the members imply, unless they imply several.

    `words` is the evidence, with {} for the library or range that implies the role.
    """
    source_by_role = {implied.role: implied.by for implied in by_member if implied}
    if len(source_by_role) != 1:
        return None
    role, source = source_by_role.popitem()
    return Verdict(role, "high", words.format(source))


def _by_statement(communicator: Communicator) -> Verdict | None:
    """Return the role stated by the group's name, a library's kernels or a framework's ranges."""
    endpoints = [member.endpoint for member in communicator.members]
    if all(each.behaviour.tiny for each in endpoints):
        return None  # losses and norms are summed over groups of any name
    for description in dict.fromkeys(each.group.description for each in endpoints if each.group):
        if description and (role := role_of_group(description)):
            return Verdict(role, "high", f"the group is named {description}")
    libraries = [endpoint.library for endpoint in endpoints]
    ranges = [endpoint.ranges for endpoint in endpoints]
    by_library = _if_undisputed(libraries, "these are {} kernels")
    return by_library or _if_undisputed(ranges, "launched inside the range {}")


def _joined(
    job: Job, stated: list[Communicator], layout: Layout | None, executor: Executor
) -> list[Communicator]:
    communicators = decide_together(job, join_anonymous(job, stated, layout, executor))
    return with_timed_sizes(job, communicators)


def _decide(
    job: Job, stated: list[Communicator], layout: Layout | None, executor: Executor
) -> tuple[list[Communicator], list[Notice]]:
    """Join the endpoints without IDs, decide all roles, and check them against the layout.

    Raises `Contradiction` if the layout does not fit.
    """
    communicators = _joined(job, stated, layout, executor)
    return layout_check.apply_layout(communicators, layout) if layout else (communicators, [])


def assign_roles(job: Job, options: Options, executor: Executor) -> Roles:
    """Find the job's communicators, and decide their roles."""
    stated = [
        each.judged(by_stream_flags(each, options) or _by_statement(each))
        for each in with_noted_members(job, by_identity(job))
    ]
    try:
        layout = declared_layout(job, options)
        communicators, notices = _decide(job, stated, layout, executor)
    except Contradiction as contradiction:
        layout = None
        communicators, _ = _decide(job, stated, layout, executor)
        message = f"{contradiction}. The layout was not used. {layout_check.REMEDY}"
        notices = [Notice(layout_check.CODE, message)]
    # Joining gives the names that the user has seen, so --comm-role comes after it.
    communicators = apply_comm_roles(communicators, options)
    seen = shape = job_shape(job, communicators, layout)
    if job.lacks_ranks and layout is None:
        shape, layout = infer_layout(job, communicators, seen, options.rank_order or ())
        # The layout can join endpoints without IDs. But that would rename those that a flag names.
        if layout and not options.comm_role:
            communicators = _joined(job, stated, layout, executor)
    if job.lacks_ranks:
        communicators = with_the_only_dp(communicators, shape.sizes.get("dp", 1))
        communicators = with_absent_members(job, communicators, layout, shape.pipelines)
    for each in communicators:
        with deciding(f"Role of {each.name}"):
            note(f"{each.role} ({each.verdict.why})")
    stages = {rank: pipeline.index(rank) for rank, pipeline in shape.pipelines.items()}
    inferred = tuple(role for role in shape.sizes if role not in seen.sizes)
    return Roles(communicators, shape.sizes, shape.pipelines, stages, notices, inferred)
