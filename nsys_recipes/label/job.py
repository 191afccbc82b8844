"""What the verdicts get from the pass between scanning and measuring."""

from typing import NamedTuple

from ..analyses.communication.routes import Transfers
from ..replay.building.steps import Replayed
from ..replay.graph import Unpredictable
from .groups.roles import Roles
from .matching.clocks import Clocks
from .matching.matches import MatchedJob
from .matching.waits import Waits
from .ranks.job import Job
from .timeline.timeline import Timeline


class LabelledJob(NamedTuple):
    """What was worked out between the two passes."""

    job: Job
    roles: Roles
    clocks: Clocks
    timeline: Timeline
    waits: Waits
    blame_ns: dict[int, float]  # by rank
    transfers: list[Transfers]
    matched: MatchedJob
    replayed: Replayed | Unpredictable  # the steps to replay, or why there are none
