"""Runs with made-up passes, for the tests of the pipeline chart."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from helpers import MS, TRACE

from nsys_recipes.bundle.outcome import amended
from nsys_recipes.common.pass_orders import Kind, running_order
from nsys_recipes.replay.schedules.actions import input_of, output_of
from nsys_recipes.views import figures
from nsys_recipes.views.files.page import Heading, write_page
from nsys_recipes.views.sections import in_full

OPTIMIZER_NS = 5 * MS


def textbook(schedule):
    """A step's passes if sends take no time. A stage's forward takes 4 ms, and its backward 8."""
    due = [running_order(schedule, stage)[::-1] for stage in range(schedule.stages)]
    free, arrival, rows = [0] * schedule.stages, {}, []
    while any(due):
        for stage, own in enumerate(due):
            while own and set(needed := input_of(schedule, stage, own[-1])) <= arrival.keys():
                each = own.pop()
                start = max([free[stage], *map(arrival.get, needed)])
                end = start + (8 if each.kind == Kind.BACKWARD else 4) * MS // schedule.chunks
                free[stage] = end
                arrival |= dict.fromkeys(output_of(schedule, stage, each), end)
                rows.append((stage, each.chunk, each.micro_batch, each.kind.word, start, end))
    columns = ["stage", "chunk", "micro_batch", "kind", "start_ns", "end_ns"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[:3], "Int64"))


def with_tables(run, **tables):
    return replace(run, tables=run.tables.replaced(tables))


def made_up(run, schedule, advised=None):
    """Give a run one pipeline whose ranks are its stages, and whose typical step starts at 1 s."""
    step, zero = run.record.timeline_step, 1000 * MS
    passes = textbook(schedule).assign(step=step, rank=lambda table: table["stage"].astype(int))
    length = passes["end_ns"].max() + OPTIMIZER_NS
    passes[["start_ns", "end_ns"]] += zero
    steps = run.steps.iloc[[0] * schedule.stages].assign(
        rank=range(schedule.stages),
        step=step,
        start_ns=zero,
        end_ns=zero + length,
        window_ns=length,
    )
    links = run.communicators[:1].assign(role="pp", ranks=[list(range(schedule.stages))])
    advised_passes = textbook(advised) if advised else passes[:0]
    run = with_tables(
        run, passes=passes, steps=steps, communicators=links, advised_passes=advised_passes
    )
    job = replace(run.record.job, schedule=schedule.name, micro_batches=schedule.micro_batches)
    return amended(run, job=job, advised_schedule=advised and f"schedule={advised.name}")


def page_with_chart(folder, real, charted):
    """Write the page of a real run with only its timeline, and another run's pipeline chart."""
    shown = {each.section.title: each for each in in_full(real, TRACE)}
    chart = shown["Pipeline"]._replace(views=[figures.pipeline(charted)])
    Path(folder).mkdir(exist_ok=True)
    heading = Heading("Made up", "", "Made up", [])
    write_page(Path(folder, "report.html"), heading, real, [chart, shown["Timeline"]])
    return folder
