"""Match the communication kernels of the whole job. The clocks and the waits both rest on this."""

from typing import NamedTuple

import numpy as np

from ...common.decisions import at_most, deciding
from ...parallel.executor import Executor
from ...trace.model import SYNCHRONISING, is_among
from ...trace.scratch import Scratch, Stored
from ..alignment.pairings import USUAL_CLOCK_ERROR_NS
from ..groups.communicators import BY_ID, PAIR, Communicator
from ..ranks.job import Job
from .aligned import Aligned, Paired, ToAlign, ToPair, align_all, pair_all
from .clock_fit import fit_clocks
from .clocks import Clocks, Nodes
from .members import MemberCalls, senders_of
from .rough_clocks import rough_clocks

# Each report ties its times to the node's clock by itself, and can be off by a millisecond or so.
# That is suspected if more than this part of the collectives stay unmatched.
_MOST_MISSED_SHARE = 0.02

_NOTHING = Aligned(0, [])


class Matches(NamedTuple):
    """The matched collectives and messages of one communicator. batches.py reads their kernels."""

    communicator: Communicator
    aligned: Aligned
    messages: Stored[Paired] | None


class MatchedJob(NamedTuple):
    """The clocks, and the matches of each communicator whose members can be compared."""

    clocks: Clocks
    matches: list[Matches]


def _to_align(communicator: Communicator, clocks: Clocks) -> ToAlign:
    members = [MemberCalls.of(member, clocks.of(member.rank)) for member in communicator.members]
    return ToAlign(communicator.name, members, clocks.slack_ns)


def _to_pair(communicator: Communicator, clocks: Clocks) -> ToPair:
    senders = senders_of(communicator, [clocks.of(each.rank) for each in communicator.members])
    return ToPair(
        communicator.name, senders, clocks.slack_ns + clocks.unfitted_drift_ns(communicator)
    )


def _is_anonymous_pipeline(communicator: Communicator) -> bool:
    """Say whether this is a pipeline without an ID that is not known to be just a pair of ranks.

    Its exchanges are with either neighbour, and nothing says which.
    """
    is_pair = (communicator.size or len(communicator.ranks)) == PAIR
    return communicator.role == "pp" and communicator.found_by != BY_ID and not is_pair


def _clocks(
    nodes: Nodes, shared: dict[int, Communicator], scratch: Scratch, executor: Executor
) -> tuple[Clocks, dict[int, Aligned]]:
    """Estimate the clocks roughly, match the communicators between nodes, and fit the clocks.

    Returns the fitted clocks and those early matches, which have the keys of `shared`.
    """
    between_nodes = {key: each for key, each in shared.items() if len(nodes.delegates(each)) > 1}
    rough = rough_clocks(nodes, list(between_nodes.values()), executor)
    to_align = {
        key: _to_align(each, rough)._replace(delegates=frozenset(nodes.delegates(each).values()))
        for key, each in between_nodes.items()
        if rough.comparable(each)
    }
    early = dict(zip(to_align, align_all(list(to_align.values()), scratch, executor)))
    matched = [(shared[key], aligned) for key, aligned in early.items()]
    with scratch.temporary() as temporary:
        return fit_clocks(nodes, rough, matched, temporary, executor), early


def _match_with(
    nodes: Nodes, shared: dict[int, Communicator], scratch: Scratch, executor: Executor
) -> MatchedJob:
    """Fit a clock for each of `nodes`, and match the calls of the communicators in `shared`.

    What the rough clocks matched completely stands. The rest is matched by the fitted ones.
    """
    clocks, early = _clocks(nodes, shared, scratch, executor)
    shared = {key: each for key, each in shared.items() if clocks.comparable(each)}
    aligned = {key: each for key, each in early.items() if each.is_whole}
    aligned |= {key: _NOTHING for key, each in shared.items() if _is_anonymous_pipeline(each)}
    to_align = {key: _to_align(each, clocks) for key, each in shared.items() if key not in aligned}
    aligned.update(zip(to_align, align_all(list(to_align.values()), scratch, executor)))
    to_pair = {
        key: _to_pair(each, clocks)
        for key, each in shared.items()
        if any(len(member.messages) for member in each.members)
    }
    paired = dict(zip(to_pair, pair_all(list(to_pair.values()), scratch, executor)))
    matches = [Matches(each, aligned[key], paired.get(key)) for key, each in shared.items()]
    return MatchedJob(clocks, matches)


class _Count(NamedTuple):
    """The numbers of collectives that were matched and missed."""

    matched: int
    # Unmatched synchronising ones that lie between matched ones, or on a communicator without any.
    missed: int

    @property
    def is_whole(self) -> bool:
        return at_most(
            "count of missed collectives", self.missed, _MOST_MISSED_SHARE * self.matched
        )


def _count_on_first_member(task: tuple[MemberCalls, Aligned]) -> _Count:
    member, aligned = task
    is_missed = is_among(member.collectives.columns("op")["op"], SYNCHRONISING)
    found = np.zeros(0, np.int32)
    if aligned.collectives:
        rows = aligned.chunks[0].endpoint_rows.part(0, aligned.collectives).read()["endpoint_row"]
        found = rows[aligned.found_on_all("members")]
    if len(found):
        is_missed[found] = False
        is_missed = is_missed[found.min() : found.max()]
    return _Count(len(found), int(is_missed.sum()))


def _count(matched: MatchedJob, executor: Executor) -> _Count:
    """Count the job's matched and missed collectives, each once for every member."""
    firsts = [each.communicator.members[0] for each in matched.matches]
    tasks = [
        (MemberCalls.of(first, matched.clocks.of(first.rank)), each.aligned)
        for first, each in zip(firsts, matched.matches)
    ]
    counts = executor.map_in_batches(_count_on_first_member, tasks, lambda task: task[0].size)
    members = np.array([len(each.communicator.members) for each in matched.matches], np.int64)
    return _Count(*(members @ np.array(counts, np.int64).reshape(-1, 2)).tolist())


def _nodes_stay_together(nodes: Nodes, clocks: Clocks) -> bool:
    """Say whether the offsets of each node's ranks differ by no more than clocks usually do."""
    offsets: dict[int, list[int]] = {}
    for rank, node in nodes.of_rank.items():
        offsets.setdefault(node, []).append(clocks.offset_ns[rank])
    spread_ns = max(max(own) - min(own) for own in offsets.values())
    return at_most("spread of the clocks within a node in ns", spread_ns, USUAL_CLOCK_ERROR_NS)


def match_job(
    job: Job, communicators: list[Communicator], scratch: Scratch, executor: Executor
) -> MatchedJob:
    """Match the collectives and messages of every communicator, and fit the clocks.

    The ranks of a node share a clock, unless it takes a clock for each report to match them.
    """
    shared = dict(
        enumerate(each for each in communicators if job.coherent and len(each.members) > 1)
    )
    nodes, reports = Nodes(job), Nodes(job, by_report=True)
    matched = _match_with(nodes, shared, scratch, executor)
    if reports.count == nodes.count:
        return matched
    with deciding("Matching with one clock for each node"):
        count = _count(matched, executor)
        if count.is_whole:
            return matched
    with deciding("Matching with one clock for each report"):
        by_report = _match_with(reports, shared, scratch, executor)
        other_count = _count(by_report, executor)
        is_better = other_count.matched > count.matched and other_count.is_whole
        return by_report if is_better and _nodes_stay_together(nodes, by_report.clocks) else matched
