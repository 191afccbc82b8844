"""Put the sends and receives between a schedule's passes, as each framework really makes them.

That decides as much as the order of the passes does. Megatron interleaves with a stream for each
neighbour. PyTorch puts all of a stage's sends and receives on one stream, where each waits for the
one before it; so there, interleaving can be slower than 1F1B.
"""

from collections import deque
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from ...common.pass_orders import FORWARD, WEIGHT, Pass, Schedule, order, warm_up
from ...common.vocabulary import GPIPE, INTERLEAVED, ONE_F_ONE_B

# PyTorch keeps so many chunks' weights gathered at once (max_active_stages).
_GATHERED_CHUNKS = 3

_PAIR = 2


class Runtime(Enum):
    """The code that runs a schedule."""

    PYTORCH = "torch.distributed.pipelining"
    MEGATRON = "Megatron"
    MEGATRON_WITHOUT_OVERLAP = "Megatron with --no-overlap-p2p-communication"

    def offers(self, schedule_name: str) -> bool:
        """Say whether it has a schedule."""
        return self == Runtime.PYTORCH or schedule_name in (ONE_F_ONE_B, INTERLEAVED)

    def synchronises(self, schedule: Schedule) -> bool:
        """Say whether the host waits for each exchange, so that every pass begins with a gap."""
        is_batched = schedule.chunks == 1 or self == Runtime.MEGATRON_WITHOUT_OVERLAP
        return self != Runtime.PYTORCH and schedule.stages > 1 and is_batched

    def flaw_of(self, schedule: Schedule) -> str | None:
        """Say why it refuses a schedule's sizes, as a clause; or return None."""
        stages, micro_batches = schedule.stages, schedule.micro_batches
        if self != Runtime.PYTORCH and schedule.chunks > 1 and micro_batches % stages:
            return f"Megatron interleaves only micro-batches that its {stages} stages divide"
        if self == Runtime.MEGATRON_WITHOUT_OVERLAP and schedule.chunks > 1 and stages == _PAIR:
            return "Megatron interleaves two stages only if their sends overlap"
        if self == Runtime.PYTORCH and schedule.name == ONE_F_ONE_B and micro_batches < stages:
            return f"PyTorch's 1F1B needs at least as many micro-batches as its {stages} stages"
        return None


class Message(NamedTuple):
    """A micro-batch's activations or their gradient, on the way to a virtual stage."""

    is_forward: bool
    to: int
    micro_batch: int

    @property
    def source(self) -> int:
        """The virtual stage that sends it."""
        return self.to - 1 if self.is_forward else self.to + 1


class Exchange(NamedTuple):
    """One kernel that sends and receives. It starts once the passes before it are done."""

    sends: tuple[Message, ...] = ()
    receives: tuple[Message, ...] = ()
    blocks: bool = False  # the next pass waits for it, even if it needs none of its messages
    stream: int = 0


class WaitForSend(NamedTuple):
    """A wait until an earlier send is done."""

    message: Message


Action = Pass | Exchange | WaitForSend


def output_of(schedule: Schedule, stage: int, done: Pass) -> tuple[Message, ...]:
    """Return the message that a pass sends to another stage, if any."""
    if schedule.receiver(stage, done) is None:
        return ()
    is_forward = done.kind == FORWARD
    own = schedule.virtual_stage(stage, done.chunk)
    return (Message(is_forward, own + 1 if is_forward else own - 1, done.micro_batch),)


def input_of(schedule: Schedule, stage: int, due: Pass) -> tuple[Message, ...]:
    """Return the message that a pass needs from another stage, if any."""
    is_forward = due.kind == FORWARD
    own = schedule.virtual_stage(stage, due.chunk)
    source = own - 1 if is_forward else own + 1
    has_a_source = due.kind != WEIGHT and 0 <= source < schedule.virtual_stages
    if not has_a_source or schedule.stage_of(source) == stage:
        return ()
    return (Message(is_forward, own, due.micro_batch),)


def _with_one_chunk(schedule: Schedule, stage: int, runtime: Runtime) -> Iterator[Action]:
    """Receive just before each pass, and send just after it.

    Where 1F1B changes direction, one kernel does both. Only Megatron waits for a send by itself.
    """
    sends: tuple[Message, ...] = ()
    sends_block = runtime != Runtime.PYTORCH
    for due in order(schedule, stage):
        receives = input_of(schedule, stage, due)
        changes_direction = sends and receives and sends[0].is_forward != receives[0].is_forward
        if sends and (schedule.name == GPIPE or not changes_direction):
            yield Exchange(sends, blocks=sends_block)
            sends = ()
        if receives:
            yield Exchange(sends, receives, blocks=True)
        yield due
        sends = output_of(schedule, stage, due)
    if sends:
        yield Exchange(sends, blocks=True)


def _megatron_receives(schedule: Schedule, stage: int) -> dict[Pass, tuple[Message, ...]]:
    """Find what an interleaved stage of Megatron's receives after each of its passes.

    That is the input of its next pass in the same direction. The stage at which a direction begins
    instead receives what the stage at its end sends meanwhile, which is some passes behind.
    """
    receives = {}
    for is_forward, leading_stage in ((True, 0), (False, schedule.stages - 1)):
        passes = [each for each in order(schedule, stage) if (each.kind == FORWARD) == is_forward]
        group = schedule.micro_batches // schedule.rounds
        lead = group - schedule.stages + 1 if stage == leading_stage else 1
        for done, due in zip(passes, passes[lead:]):
            receives[done] = input_of(schedule, stage, due)
    return receives


def _megatron_overlapped(
    schedule: Schedule, stage: int, sends: tuple[Message, ...], receives: tuple[Message, ...]
) -> list[Exchange]:
    """Make a kernel for a send and one for a receive, each on the stream of its link.

    Link i joins stage i to the next. With two stages, both links join the same two ranks, and each
    sender has a stream.
    """

    def stream(message: Message) -> int:
        if schedule.stages == _PAIR:
            return schedule.stage_of(message.to)
        return schedule.stage_of(min(message.source, message.to))

    kernels = [Exchange(sends=(each,), stream=stream(each)) for each in sends]
    kernels += [Exchange(receives=(each,), stream=stream(each)) for each in receives]
    return kernels[::-1] if stage % 2 else kernels


def _megatron_interleaved(schedule: Schedule, stage: int, runtime: Runtime) -> Iterator[Action]:
    """Exchange after each pass. While the pipeline fills and drains, the stage waits for that.

    In between, the kernels run beside the next pass, and a send need only be done by the next one
    in its direction. Without overlap, one kernel does all that a forward and a backward pass need.
    """
    passes, ahead = order(schedule, stage), warm_up(schedule, stage)
    receives_after = _megatron_receives(schedule, stage)
    first_gradient = input_of(schedule, stage, passes[ahead + (2 * ahead < len(passes))])
    last_sends: dict[bool, tuple[Message, ...]] = {}
    held = Exchange(blocks=True)

    yield Exchange(receives=input_of(schedule, stage, passes[0]), blocks=True)
    for number, done in enumerate(passes):
        yield done
        is_forward, is_steady = done.kind == FORWARD, ahead <= number < len(passes) - ahead
        sends, receives = output_of(schedule, stage, done), receives_after.get(done, ())
        also = first_gradient if number == ahead - 1 else ()
        if runtime == Runtime.MEGATRON_WITHOUT_OVERLAP:
            held = Exchange(held.sends + sends, held.receives + receives + also, blocks=True)
            if not (is_steady and is_forward):
                yield held
                held = Exchange(blocks=True)
            continue
        kernels = _megatron_overlapped(schedule, stage, sends, receives)
        yield from (each._replace(blocks=not is_steady) for each in kernels)
        yield from _megatron_overlapped(schedule, stage, (), also)
        if is_steady:
            yield from map(WaitForSend, last_sends.get(is_forward, ()))
            last_sends[is_forward] = sends


def _pytorch_turns(schedule: Schedule, stage: int) -> Iterator[tuple[Pass, ...]]:
    """Yield a stage's passes as the turns in which PyTorch places the sends and receives.

    To gather or release a chunk's weights and to reduce its gradients each take a turn, with or
    without FSDP. Those turns are empty here.
    """
    passes = order(schedule, stage)
    upcoming: list[list[int]] = []  # from each pass on, the next chunks in use
    for each in reversed(passes):
        others = [chunk for chunk in (upcoming[-1] if upcoming else ()) if chunk != each.chunk]
        upcoming.append([each.chunk, *others][:_GATHERED_CHUNKS])
    gathered: set[int] = set()
    turn: tuple[Pass, ...] = ()
    for each, needed in zip(passes, reversed(upcoming)):
        if not turn:
            yield from [()] * len(gathered.symmetric_difference(needed))
            gathered = set(needed)
        turn += (each,)
        if not each.joins_next:
            yield turn
            turn = ()
        if schedule.ends_a_chunk(each):
            yield ()


def _pytorch_with_chunks(schedule: Schedule) -> list[list[Action]]:
    """Let the stages take turns, and give the receiver its receive whenever one sends.

    A stage passes its turn if the receive that it needs is not yet in its list.
    """
    stages = range(schedule.stages)
    turns = [deque(_pytorch_turns(schedule, stage)) for stage in stages]
    actions: list[list[Action]] = [[] for _ in stages]
    sent: set[Message] = set()
    while any(turns):
        for stage in filter(turns.__getitem__, stages):
            turn = turns[stage][0]
            if not all(sent.issuperset(input_of(schedule, stage, each)) for each in turn):
                continue
            actions[stage] += turns[stage].popleft()
            for message in (out for each in turn for out in output_of(schedule, stage, each)):
                sent.add(message)
                actions[stage].append(Exchange(sends=(message,)))
                actions[schedule.stage_of(message.to)].append(Exchange(receives=(message,)))
    return actions


def actions_of(schedule: Schedule, runtime: Runtime) -> list[list[Action]]:
    """List each stage's actions in one step. The runtime must offer the schedule."""
    if schedule.chunks > 1 and runtime == Runtime.PYTORCH:
        return _pytorch_with_chunks(schedule)
    of_stage = _megatron_interleaved if schedule.chunks > 1 else _with_one_chunk
    return [
        [each for each in of_stage(schedule, stage, runtime) if not _is_empty(each)]
        for stage in range(schedule.stages)
    ]


def _is_empty(action: Action) -> bool:
    return isinstance(action, Exchange) and not (action.sends or action.receives)
