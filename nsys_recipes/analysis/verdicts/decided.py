"""What the verdicts get from the pass between scanning and measuring."""

from typing import NamedTuple

from ...classify.job import Job
from ...classify.roles import Roles
from ...results.replay.graph import Unpredictable
from ..cross.clocks import Clocks
from ..cross.matches import MatchedJob
from ..cross.replayed import Replayed
from ..cross.routes import Transfers
from ..cross.timeline import Timeline
from ..cross.waits import Waits


class Decided(NamedTuple):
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
