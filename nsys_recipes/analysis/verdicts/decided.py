"""What the verdicts get from the pass between scanning and measuring."""

from typing import NamedTuple

from ...classify.job import Job
from ...classify.roles import Roles
from ..cross.clocks import Clocks
from ..cross.routes import Transfers
from ..cross.timeline import Timeline
from ..cross.waits import Waits


class Decided(NamedTuple):
    """What the coordinator worked out between the two passes."""

    job: Job
    roles: Roles
    clocks: Clocks
    timeline: Timeline
    waits: Waits
    transfers: list[Transfers]
