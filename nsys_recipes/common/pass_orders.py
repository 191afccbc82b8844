"""The order in which each stage of a pipeline runs its passes, under each known schedule.

A *stage* is one rank of the pipeline. It holds one or more *chunks* of layers. The chunks of all
stages, in the order in which a micro-batch passes through them, are the *virtual stages*:

    stage    interleaved    ZBV, DualPipeV
      0        0   3           0   5
      1        1   4           1   4
      2        2   5           2   3

The tests hold these orders against the generators of Megatron-Core and of PyTorch.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from . import vocabulary as names


class Kind(IntEnum):
    """What a pass computes. Zero-bubble schedules split a backward pass into INPUT and WEIGHT."""

    FORWARD = 0
    BACKWARD = 1  # both gradients
    INPUT = 2  # the gradient of the chunk's input, for which the chunk before it waits
    WEIGHT = 3  # the gradients of its weights, which can be put off

    @property
    def word(self) -> str:
        """Its name in the table `passes`, which calls INPUT a backward pass."""
        return "backward" if self == Kind.INPUT else self.name.lower()


FORWARD, BACKWARD, INPUT, WEIGHT = Kind


class Pass(NamedTuple):
    """One micro-batch's work of one kind on one of a stage's chunks."""

    kind: Kind
    chunk: int
    micro_batch: int
    joins_next: bool = False  # DualPipeV runs it and the next as one action, and sends after both


_WITH_ONE_CHUNK = (names.ONE_F_ONE_B, names.GPIPE)
_V_SHAPED = (names.ZBV, names.DUALPIPEV)
_V_CHUNKS = 2


def usual_chunks(name: str) -> int:
    """Return the chunks on each stage of a schedule, unless more are asked for."""
    return 1 if name in _WITH_ONE_CHUNK else _V_CHUNKS


class Schedule(NamedTuple):
    """A schedule with its sizes. Without a pipeline, a job runs 1F1B on one stage."""

    name: str  # a key of SCHEDULE_TITLES
    stages: int
    chunks: int
    micro_batches: int

    @property
    def title(self) -> str:
        """Its name as it is shown."""
        return names.SCHEDULE_TITLES[self.name]

    @property
    def splits_backward(self) -> bool:
        """Whether it has weight passes."""
        return self.name in (names.INTERLEAVED_ZERO_BUBBLE, *_V_SHAPED)

    @property
    def split_share(self) -> float:
        """About the part of its backward passes that it splits."""
        if self.name == names.DUALPIPEV:
            return self.stages / (self.chunks * self.micro_batches)
        return float(self.splits_backward)

    @property
    def virtual_stages(self) -> int:
        """The number of chunks on all stages together."""
        return self.stages * self.chunks

    def virtual_stage(self, stage: int, chunk: int) -> int:
        """Return the place of a stage's chunk in the model."""
        if self.name in _V_SHAPED and chunk:
            return self.virtual_stages - 1 - stage
        return chunk * self.stages + stage

    def stage_of(self, virtual_stage: int) -> int:
        """Return the stage that holds a virtual stage."""
        if self.name in _V_SHAPED:
            return min(virtual_stage, self.virtual_stages - 1 - virtual_stage)
        return virtual_stage % self.stages

    def receiver(self, stage: int, done: Pass) -> int | None:
        """Return the stage to which a pass sends its result, or None if it sends nothing."""
        direction = 1 if done.kind == FORWARD else -1
        following = self.virtual_stage(stage, done.chunk) + direction
        if done.kind == WEIGHT or not 0 <= following < self.virtual_stages:
            return None
        return None if self.stage_of(following) == stage else self.stage_of(following)

    def ends_a_chunk(self, done: Pass) -> bool:
        """Say whether a chunk's gradients are complete after this pass."""
        return done.kind in (BACKWARD, WEIGHT) and done.micro_batch == self.micro_batches - 1

    @property
    def rounds(self) -> int:
        """The number of equal groups in which an interleaved schedule takes its micro-batches."""
        return max(self.micro_batches // self.stages, 1)

    @property
    def flaw(self) -> str | None:
        """Why no framework can run it with these sizes, as a clause; or None if one can."""
        title, chunks = self.title, usual_chunks(self.name)
        if self.stages == 1 and (self.name != names.ONE_F_ONE_B or self.chunks > 1):
            return f"{title} needs a pipeline; add one with layout="
        if self.name in (*_WITH_ONE_CHUNK, *_V_SHAPED):
            if self.chunks != chunks:
                return f"{title} has {chunks} chunk{'s' * (chunks > 1)} on each rank"
        elif self.chunks == 1:
            return f"{title} needs at least 2 chunks on each rank"
        elif self.micro_batches % self.rounds or self.micro_batches < self.stages:
            return f"{title} needs micro-batches in equal groups of {self.stages} or more"
        if self.name == names.DUALPIPEV and self.micro_batches < self.virtual_stages:
            return f"{title} needs at least {self.virtual_stages} micro-batches"
        return None


class _Step(NamedTuple):
    """A pass whose micro-batch is not yet numbered. A WEIGHT without a chunk takes the oldest."""

    kind: Kind
    chunk: int | None = None
    joins_next: bool = False


def _numbered(steps: Iterable[_Step]) -> Iterator[Pass]:
    """Give each step its micro-batch. Each chunk takes them in order, in both directions."""
    done: Counter[tuple[bool, int]] = Counter()
    put_off: deque[Pass] = deque()
    for kind, chunk, joins_next in steps:
        if kind == WEIGHT or chunk is None:
            oldest = next(each for each in put_off if chunk in (None, each.chunk))
            put_off.remove(oldest)
            yield Pass(WEIGHT, oldest.chunk, oldest.micro_batch)
            continue
        numbered = Pass(kind, chunk, done[kind == FORWARD, chunk], joins_next)
        done[kind == FORWARD, chunk] += 1
        if kind == INPUT:
            put_off.append(numbered)
        yield numbered


def warm_up(schedule: Schedule, stage: int) -> int:
    """Count the forward passes that a stage runs before it alternates. Not for ZBV or DualPipeV."""
    later_stages = schedule.stages - 1 - stage
    of_earlier_chunks = (schedule.chunks - 1) * schedule.micro_batches // schedule.rounds
    total = schedule.chunks * schedule.micro_batches
    ahead = {
        names.ONE_F_ONE_B: later_stages,
        names.GPIPE: total,
        names.INTERLEAVED: of_earlier_chunks + 2 * later_stages,
        names.INTERLEAVED_ZERO_BUBBLE: of_earlier_chunks + later_stages,
    }
    return min(ahead[schedule.name], total)


def _alternating(schedule: Schedule, stage: int) -> Iterator[_Step]:
    """Warm up, alternate a forward and a backward pass, and drain.

    An interleaved stage takes a group of micro-batches through each of its chunks in turn. Under
    the zero-bubble variant, stage s stays s weight passes behind.
    """
    total = schedule.chunks * schedule.micro_batches
    group = max(schedule.micro_batches // schedule.rounds, 1)
    splits = schedule.name == names.INTERLEAVED_ZERO_BUBBLE
    chunks = [number // group % schedule.chunks for number in range(total)]
    ahead = warm_up(schedule, stage)
    yield from (_Step(FORWARD, chunk) for chunk in chunks[:ahead])
    for number, chunk in enumerate(chunks):
        if number + ahead < total:
            yield _Step(FORWARD, chunks[number + ahead])
        yield _Step(INPUT if splits else BACKWARD, schedule.chunks - 1 - chunk)
        if splits and number >= stage:
            yield _Step(WEIGHT)
    if splits:
        yield from [_Step(WEIGHT)] * min(stage, total)


# The steps of the V-shaped schedules, on the chunk of the way down (0) and of the way up (1).
_F0, _F1, _B0, _B1, _I0, _I1, _W0, _W1 = (_Step(kind, chunk) for kind in Kind for chunk in (0, 1))


def _zbv(schedule: Schedule, stage: int) -> list[_Step]:
    """List the steps of ZB-V (Qi et al., 2024, section 6).

    It is laid out for at least enough micro-batches to fill the V. `order` drops the surplus.
    """
    rest = schedule.stages - stage  # this stage and those after it
    micro_batches = max(schedule.micro_batches, 2 * schedule.stages - 1)
    filling = [_F0] * (2 * rest - 1) + [_F1, _F0] * stage + [_F1, _I1, _W1] * rest
    steady = [_F0, _I0, _W0, _F1, _I1, _W1] * (micro_batches - 2 * rest + 1 - stage)
    without_new_ones = [_I0, _W0, _F1, _I1, _W1] * (rest - 1)
    draining = [_I0, _I1] * stage + [_I0, _W0] * rest + [_W1] * stage + [_W0] * stage
    return filling + steady + without_new_ones + draining


def _dualpipev(schedule: Schedule, stage: int) -> list[_Step]:
    """List the steps of DeepSeek's DualPipeV. It splits backward passes only near a step's ends."""
    later = schedule.stages - 1 - stage
    oldest_weight = _Step(WEIGHT)
    down = [_F0._replace(joins_next=True), _B1]
    up = [_F1._replace(joins_next=True), _B0]
    filling = [_F0] * (2 * later) + [_F0, _F1] * (stage + 1) + [_I1, oldest_weight, _F1] * later
    steady = (down + up) * (schedule.micro_batches - schedule.virtual_stages + stage + 1)
    if not later:
        steady[0] = _F0
    whole = ([_B1, _B0] * (stage + 1))[: stage + 1]
    split = ([_I1, _I0] * (stage + 1))[stage + 1 :]
    draining = [_B1, *up] * later + whole + split + [oldest_weight, _I0] * later
    return filling + steady + draining + [oldest_weight] * (stage + 1)


@lru_cache(maxsize=256)
def order(schedule: Schedule, stage: int) -> tuple[Pass, ...]:
    """List a stage's passes in one step. The schedule must have no `flaw`."""
    steps = {names.ZBV: _zbv, names.DUALPIPEV: _dualpipev}.get(schedule.name, _alternating)
    passes = _numbered(steps(schedule, stage))
    return tuple(each for each in passes if each.micro_batch < schedule.micro_batches)


def as_run(schedule: Schedule, stage: int, planned: Pass) -> Pass | None:
    """Return what a pass of `order` does on the GPU, or None if it does nothing.

    The model's first chunk needs no gradient of its input. So PyTorch skips that pass, and runs a
    whole backward pass in the place of its weight pass.
    """
    if planned.kind < INPUT or schedule.virtual_stage(stage, planned.chunk):
        return planned
    return planned._replace(kind=BACKWARD) if planned.kind == WEIGHT else None


def running_order(schedule: Schedule, stage: int) -> list[Pass]:
    """List the passes of one step that a stage's trace shows."""
    passes = (as_run(schedule, stage, each) for each in order(schedule, stage))
    return [each for each in passes if each]
