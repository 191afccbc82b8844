"""The schedules' lists against the frameworks' own generators, which are run from their source."""

import ast
import importlib
import itertools
import os
import sys
import types
import typing
from pathlib import Path
from unittest import mock

import pytest

from nsys_recipes.common.pass_orders import FORWARD, Schedule, order, warm_up
from nsys_recipes.replay.schedules.actions import Exchange, Runtime, actions_of

PYTORCH_CLASSES = {
    "interleaved": "ScheduleInterleaved1F1B",
    "interleaved-zero-bubble": "ScheduleInterleavedZeroBubble",
    "zbv": "ScheduleZBVZeroBubble",
    "dualpipev": "ScheduleDualPipeV",
}
LETTERS = "FBIW"


def source_folder(name):
    if not (folder := os.environ.get(f"NSYS_RECIPES_TEST_{name.upper()}")):
        pytest.skip(f"needs {name}")
    return Path(folder)


def schedules(name, chunk_counts):
    sizes = itertools.product((2, 3, 4, 5), chunk_counts, (1, 2, 4, 6, 8, 9, 12, 15))
    every = (Schedule(name, *each) for each in sizes)
    return [each for each in every if not each.flaw]


@pytest.fixture(scope="module")
def pytorch():
    """PyTorch's module of schedules. To list actions, it needs nothing else of PyTorch."""
    path = source_folder("pytorch") / "torch/distributed/pipelining"
    package = types.ModuleType("pipelining")
    package.__path__ = [str(path)]
    modules = {name: mock.MagicMock() for name in ("pipelining.microbatch", "pipelining.stage")}
    for file in ("schedules.py", "_utils.py"):
        for node in ast.walk(ast.parse((path / file).read_text())):
            names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            modules |= {name: mock.MagicMock() for name in names if name.startswith("torch")}
    with mock.patch.dict(sys.modules, modules | {"pipelining": package}):
        module = importlib.import_module("pipelining.schedules")
    module._check_torch_compile_compatibility = lambda *_: None
    return module


def stage_of_pytorch(schedule, chunk):
    return mock.MagicMock(
        num_stages=schedule.virtual_stages,
        group_size=schedule.stages,
        group_rank=0,
        stage_index=schedule.virtual_stage(0, chunk),
    )


def in_pytorchs_words(schedule, stage, action):
    if not isinstance(action, Exchange):
        own = schedule.virtual_stage(stage, action.chunk)
        return f"{own}{LETTERS[action.kind]}{action.micro_batch}"
    (message,) = action.sends + action.receives
    letter = "F" if message.is_forward else "B"
    if action.receives:
        return f"{message.to}RECV_{letter}{message.micro_batch}"
    return f"{message.source}SEND_{letter}{message.micro_batch}"


@pytest.mark.parametrize("name", PYTORCH_CLASSES)
def test_passes_sends_and_receives_are_pytorchs(name, pytorch):
    cases = schedules(name, (2, 3, 5))
    for schedule in cases:
        stages = [stage_of_pytorch(schedule, chunk) for chunk in range(schedule.chunks)]
        theirs = getattr(pytorch, PYTORCH_CLASSES[name])(stages, schedule.micro_batches)
        for stage, ours in enumerate(actions_of(schedule, Runtime.PYTORCH)):
            actions = theirs.pipeline_order_with_comms[stage]
            flat = [each for action in actions for each in action.sub_actions or [action]]
            expected = [str(each) for each in flat if each.microbatch_index is not None]
            assert [in_pytorchs_words(schedule, stage, each) for each in ours] == expected, schedule
    assert len(cases) > 10


def test_gpipe_is_pytorchs(pytorch):
    for schedule in schedules("gpipe", (1,)):
        theirs = pytorch.ScheduleGPipe(stage_of_pytorch(schedule, 0), schedule.micro_batches)
        for stage, actions in theirs.pipeline_order.items():
            expected = [str(each) for each in actions if each.microbatch_index is not None]
            ours = [in_pytorchs_words(schedule, stage, each) for each in order(schedule, stage)]
            assert ours == expected


@pytest.fixture(scope="module")
def megatron():
    path = source_folder("megatron") / "megatron/core/pipeline_parallel/schedules.py"
    module = ast.parse(path.read_text())
    wanted = ("get_pp_rank_microbatches", "get_schedule_table")
    module.body = [node for node in module.body if getattr(node, "name", "") in wanted]
    names = vars(typing) | {"P2PCommunicator": object}
    exec(compile(module, "schedules.py", "exec"), names)
    return types.SimpleNamespace(**names)


def test_warm_up_and_chunks_are_megatrons(megatron):
    cases = schedules("1f1b", (1,)) + schedules("interleaved", (2, 3, 5))
    for schedule in cases:
        _, stages, chunks, micro_batches = schedule
        if chunks > 1 and micro_batches % stages:
            continue  # Megatron refuses these, unless it is given another group size.
        table = megatron.get_schedule_table(micro_batches, chunks, stages)
        for stage in range(stages):
            group = types.SimpleNamespace(size=lambda n=stages: n, rank=lambda n=stage: n)
            communicator = types.SimpleNamespace(
                pp_group=group, virtual_pipeline_model_parallel_size=chunks if chunks > 1 else None
            )
            _, _, ahead, _ = megatron.get_pp_rank_microbatches(
                micro_batches, chunks, stages, p2p_communicator=communicator
            )
            assert warm_up(schedule, stage) == ahead
            passes = order(schedule, stage)
            forward = [(p.micro_batch, p.chunk) for p in passes if p.kind == FORWARD]
            backward = [(p.micro_batch, chunks - 1 - p.chunk) for p in passes if p.kind != FORWARD]
            assert forward == backward == table
