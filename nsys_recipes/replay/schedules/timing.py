"""Compile a schedule's actions into a graph of one step, and replay that with given durations.

A pass starts when the pass before it has ended and its input has arrived. A kernel that sends or
receives starts when the passes before it and its stream allow, and ends one transfer time after
its counterparts have started. While it waits, it holds multiprocessors, so a pass beside it is
slower.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.arrays import Array
from ...common.pass_orders import FORWARD, Pass, Schedule, as_run
from ..longest_paths import Dag
from .actions import Exchange, Message, Runtime, WaitForSend, actions_of, input_of

# A slower pass moves the kernels beside it, which changes how slow it is. That settles quickly.
_ROUNDS = 4

# Megatron without overlap sends and receives in both directions with one kernel.
_MOST_MESSAGES = 4


class StepCosts(NamedTuple):
    """The durations in one step. The last axis of each array is that of the cases to replay."""

    pass_ns: Array  # virtual stages x kinds of pass
    ready_ns: Array  # by virtual stage: when its parameters are updated, and there
    gather_ns: Array  # by virtual stage: how long its first pass waits for parameters on its way
    reduce_ns: Array  # by virtual stage: how long reducing holds up the stage after its last pass
    one_message_ns: Array  # the transfer of a kernel with one message
    further_message_ns: Array  # what each further message adds to that
    loss_beside: Array  # the part of its time beside such a kernel that a pass loses


class Timed(NamedTuple):
    """The outcome of a replay, in time from the step's start. Arrays have a column per case."""

    start: Array  # by row of `StepGraph.passes`
    end: Array
    step_ns: Array  # when the last stage is done


def time_under(cover_start: Array, cover_end: Array, start: Array, end: Array) -> Array:
    """Measure how much of each interval lies under any of the covering ones."""
    if not len(cover_start):
        return np.zeros(len(start))
    order = np.argsort(cover_start, kind="stable")
    until = np.maximum.accumulate(cover_end[order])
    since = np.maximum(cover_start[order], np.append(-np.inf, until[:-1]))
    so_far = np.cumsum(until - since)
    times = np.column_stack([since, until]).ravel()
    covered = np.column_stack([so_far - (until - since), so_far]).ravel()
    return np.asarray(np.interp(end, times, covered) - np.interp(start, times, covered))


class _Builder:
    """The vertices and edges of a step. Each pass and kernel has a start, and then an end vertex.

    An edge's length is given as a row of the table of lengths: 0 for none, 1 to _MOST_MESSAGES for
    a kernel's transfer, then `ready_ns` and `reduce_ns` of each virtual stage, and each pass's own.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.vertices = 1  # vertex 0 is the step's start
        self.edges: list[tuple[int, int, int]] = []
        self.passes: list[tuple[int, ...]] = []
        self.kernels: list[tuple[int, int]] = []  # the stage and the start vertex of each
        self.stage_ends: list[int] = []
        self._first_ready = 1 + _MOST_MESSAGES
        self._first_reduce = self._first_ready + schedule.virtual_stages
        self._first_pass = self._first_reduce + schedule.virtual_stages
        self._sent_by: dict[Message, tuple[int, int]] = {}  # a kernel's start, and its length
        self._received_by: dict[Message, tuple[int, int]] = {}

    def _interval(self, after: list[int], length: int) -> int:
        start = self.vertices
        self.vertices += 2
        self.edges += [(vertex, start, 0) for vertex in after]
        self.edges.append((start, start + 1, length))
        return start

    def _add_pass(self, stage: int, planned: Pass, after: list[int]) -> list[int]:
        schedule = self.schedule
        after = after + [
            self._received_by[each][0] + 1 for each in input_of(schedule, stage, planned)
        ]
        if (done := as_run(schedule, stage, planned)) is None:
            return after
        start = self._interval(after, self._first_pass + len(self.passes))
        virtual_stage = schedule.virtual_stage(stage, done.chunk)
        if done.kind == FORWARD and not done.micro_batch:
            self.edges.append((0, start, self._first_ready + virtual_stage))
        self.passes.append((stage, virtual_stage, done.kind, done.chunk, done.micro_batch, start))
        return [start + 1]

    def _add_kernel(self, stage: int, exchange: Exchange, after: list[int]) -> int:
        length = len(exchange.sends) + len(exchange.receives)
        start = self._interval(after, length)
        self.kernels.append((stage, start))
        self._sent_by.update(dict.fromkeys(exchange.sends, (start, length)))
        self._received_by.update(dict.fromkeys(exchange.receives, (start, length)))
        return start + 1

    def _reduced(self, virtual_stages: list[int], after: list[int]) -> list[int]:
        return [
            self._interval(after, self._first_reduce + each) + 1 for each in virtual_stages
        ] or after

    def add_stage(self, stage: int, actions: list[Pass | Exchange | WaitForSend]) -> None:
        """Add one stage's actions. `free` has the vertices that its next action waits for.

        A chunk's gradients are reduced once its last pass has been sent on.
        """
        free = [self._interval([0], self._first_ready + stage) + 1]
        to_reduce: list[int] = []
        stream_ends: dict[int, list[int]] = {}
        for action in actions:
            if isinstance(action, Pass):
                free = self._add_pass(stage, action, self._reduced(to_reduce, free))
                is_last = self.schedule.ends_a_chunk(action)
                to_reduce = [self.schedule.virtual_stage(stage, action.chunk)] * is_last
            elif isinstance(action, WaitForSend):
                free = [*free, self._sent_by[action.message][0] + 1]
            else:
                end = self._add_kernel(stage, action, free + stream_ends.get(action.stream, []))
                stream_ends[action.stream] = [end]
                free = [*free, end] if action.blocks else free
        last_kernels = [end for (end,) in stream_ends.values()]
        self.stage_ends.append(self._interval(self._reduced(to_reduce, free) + last_kernels, 0))

    def add_messages(self, are_buffered: bool) -> None:
        """Let each receive wait for its send, and each send for its receive.

        A buffered send only waits until the message before it on its way has been received.
        """
        last_receive: dict[tuple[int, int], int] = {}
        for message, (send, send_length) in self._sent_by.items():
            receive, receive_length = self._received_by[message]
            self.edges.append((send, receive + 1, receive_length))
            way = self.schedule.stage_of(message.source), self.schedule.stage_of(message.to)
            awaited = last_receive.get(way, 0) if are_buffered else receive
            self.edges.append((awaited, send + 1, send_length))
            last_receive[way] = receive


class StepGraph:
    """The graph of one step under a schedule. `passes` lists its passes, stage after stage."""

    def __init__(self, schedule: Schedule, runtime: Runtime, sends_are_buffered: bool) -> None:
        built = _Builder(schedule)
        for stage, actions in enumerate(actions_of(schedule, runtime)):
            built.add_stage(stage, actions)
        built.add_messages(sends_are_buffered)
        columns = ["stage", "virtual_stage", "kind", "chunk", "micro_batch", "vertex"]
        self.passes = pd.DataFrame(np.array(built.passes), columns=columns)
        self._kernel_stage, self._kernel_vertex = np.array(built.kernels, int).reshape(-1, 2).T
        self._stage_ends = built.stage_ends
        source, target, self._length = np.array(built.edges).T
        self._dag = Dag(built.vertices, source, target)

    def _beside_kernels_ns(self, times: Array) -> Array:
        """Measure in one case how long each pass runs beside a send or a receive of its stage."""
        apart_ns = times.max() + 1  # which lays the stages one after the other
        kernel_shift, shift = (
            self._kernel_stage * apart_ns,
            self.passes["stage"].to_numpy() * apart_ns,
        )
        kernel, own = self._kernel_vertex, self.passes["vertex"].to_numpy()
        kernels = times[kernel] + kernel_shift, times[kernel + 1] + kernel_shift
        return time_under(*kernels, times[own] + shift, times[own + 1] + shift)

    def replay(self, costs: StepCosts) -> Timed:
        """Replay the step, for all cases of `costs` at once."""
        virtual_stage, kind, micro_batch = (
            self.passes[["virtual_stage", "kind", "micro_batch"]].to_numpy().T
        )
        is_first = (kind == FORWARD) & (micro_batch == 0)
        alone_ns = (
            costs.pass_ns[virtual_stage, kind] + is_first[:, None] * costs.gather_ns[virtual_stage]
        )
        further = np.arange(_MOST_MESSAGES)[:, None]
        transfer_ns = costs.one_message_ns + further * costs.further_message_ns
        other_lengths = [
            np.zeros_like(transfer_ns[0]),
            transfer_ns,
            costs.ready_ns,
            costs.reduce_ns,
        ]
        pass_ns = alone_ns
        for _ in range(_ROUNDS):
            times = self._dag.times(np.vstack([*other_lengths, pass_ns])[self._length])
            beside_ns = np.column_stack([self._beside_kernels_ns(each) for each in times.T])
            slowed_ns = alone_ns + costs.loss_beside * beside_ns
            if np.allclose(slowed_ns, pass_ns, rtol=1e-3):
                break
            pass_ns = slowed_ns
        vertex = self.passes["vertex"].to_numpy()
        return Timed(times[vertex], times[vertex + 1], times[self._stage_ends].max(axis=0))
