"""Replay a job just as it was recorded, and measure how much of that step has no known cause."""

import numpy as np

from .changes.factors import with_work
from .engine import Durations, Engine
from .graph import Graph
from .stand_ins import StandIns

# If more than this part of the recorded step has no known cause, a prediction is worthless.
MOST_UNEXPLAINED = 0.1


class Recording:
    """A job's graph with its recorded durations (`case`), and their replay (`times`).

    Raises Unpredictable if the graph cannot be replayed at all. *Slack* is recorded delay that no
    dependency explains, and *opaque* work is work that may really be waiting.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.engine = Engine(graph)
        self.case = self.engine.recorded()
        no_slack = self.case._replace(keeps_slack=False)
        nothing = np.zeros(self.engine.node_count)
        cases = [self.case, Durations(nothing, nothing, nothing), no_slack]
        if graph.nodes.opaque.any():
            cases.append(with_work(no_slack, graph.nodes.opaque, 0))
        replays = self.engine.replay_all(cases)
        self.times = next(replays)
        step_ns = self.times.step_ns
        self.stand_ins = StandIns(self.engine, step_ns)
        self.step_ns = step_ns + self.stand_ins.recorded.ns  # with the waits for unrecorded ranks
        only_slack_ns, *shortened_ns = (times.step_ns for times in replays)
        # How much shorter the step is without slack, and without opaque work as well.
        self.slack_ns = step_ns - shortened_ns[0]
        self.unexplained_ns = step_ns - shortened_ns[-1]
        # If no path has much slack, no case needs a second replay to tell how much its own has.
        self.has_much_slack = only_slack_ns > MOST_UNEXPLAINED * step_ns
