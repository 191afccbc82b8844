"""What limits this capture, and the option that would lift each limit."""

from collections.abc import Callable, Iterator

import pandas as pd

from ...classify.job import Job, Rank
from ...common.errors import Notice
from ...common.text import plural, rank_list, some
from ...common.vocabulary import ROLES
from ...options import Options
from ...readers.discover import kind
from ..cross.clocks import Clocks
from ..cross.timeline import Timeline


def _capture(job: Job, windows: pd.DataFrame) -> Iterator[Notice]:
    def where(test: Callable[[Rank], object]) -> str:
        numbers = [rank.number for rank in job.ranks if test(rank)]
        return rank_list(numbers) if numbers else ""

    def from_nsys(rank: Rank) -> bool:
        return kind(rank.path) != "pytorch"

    if graphs := windows["graph_ns"].sum():
        yield Notice(
            "opaque-graph",
            f"{graphs / windows['window_ns'].sum():.0%} of the time is inside CUDA graphs traced whole, whose "
            "kernels are not recorded. Record with --cuda-graph-trace=node.",
        )
    if ranks := where(lambda r: from_nsys(r) and not r.has_ranges):
        yield Notice("no-nvtx", f"No NVTX on {ranks}, so no communicator IDs or step ranges. Record with -t cuda,nvtx.")
    if ranks := where(lambda r: from_nsys(r) and r.has_ranges and r.channels and not any(c.group for c in r.channels)):
        yield Notice(
            "no-payloads",
            f"No NCCL communicator IDs on {ranks}, so streams stand in for communicators. IDs need NCCL 2.25+, "
            "-t cuda,nvtx, and an export by nsys 2025.1+ (--nsys-path) with --include-json=true.",
        )
    if ranks := where(lambda r: not r.has_launches):
        yield Notice(
            "no-launches",
            f"No kernel launches are recorded on {ranks}, so late launches cannot be told from other gaps. "
            "Export with the table CUPTI_ACTIVITY_KIND_RUNTIME (leave out --tables).",
        )
    if not sum(windows[f"{role}_kernels"].sum() for role in ROLES):
        yield Notice(
            "no-communication",
            "No communication found. If there was some: inside CUDA graphs it needs --cuda-graph-trace=node, "
            "and kernels of an unknown library need --comm-pattern.",
        )
    if ranks := where(lambda r: r.origin.lost_records):
        sign = next(rank.origin.lost_records for rank in job.ranks if rank.origin.lost_records)
        yield Notice(
            "lost-records",
            f"Records seem lost on {ranks} ({sign}), so Empty may be too large. Record fewer steps with "
            "--capture-range=cudaProfilerApi, or add --cuda-flush-interval=1000.",
        )
    if ranks := where(lambda r: r.origin.reversed_events):
        count = plural(sum(rank.origin.reversed_events for rank in job.ranks), "kernel")
        yield Notice("bad-events", f"Left out {count} on {ranks} with a missing time, or ending before starting.")
    if ranks := where(lambda r: r.fused):
        yield Notice("fused-kernels", f"Some all-reduce kernels on {ranks} also compute. They count as communication.")


def _analysis(
    job: Job, windows: pd.DataFrame, communicators: pd.DataFrame, clocks: Clocks, timeline: Timeline
) -> Iterator[Notice]:
    if unknown := windows["unknown_total_ns"].sum():
        share = unknown / sum(windows[f"{role}_total_ns"].sum() for role in ROLES)
        rows = communicators[communicators["role"] == "unknown"].sort_values("duration_ns", ascending=False)
        yield Notice(
            "unknown-role",
            f"{share:.1%} of communication time has an unknown role ({some(rows['name'].tolist(), 2)}). Settle it "
            "with --layout, --comm-role NAME=ROLE or --tp-streams and the like, or record all ranks with -t cuda,nvtx.",
        )
    kernels, matched = communicators["kernels"].sum(), communicators["matched"].sum()
    if len(job.ranks) > 1 and job.coherent and matched < 0.95 * kernels:
        yield Notice(
            "unmatched",
            f"{1 - matched / kernels:.0%} of communication kernels could not be matched between ranks, so their "
            "waiting is unknown. Record all ranks over the same steps, with "
            "-t cuda,nvtx and --capture-range=cudaProfilerApi.",
        )
    if job.coherent and (apart := [rank.number for rank in job.ranks if not clocks.known(rank.number)]):
        yield Notice(
            "clock-unknown",
            f"No matched collective ties the clock of {rank_list(apart)} to that of rank {job.ranks[0].number}, so "
            "their place on the timeline may be off. Record with -t cuda,nvtx, or give --layout.",
        )
    if not timeline.step_source:
        yield Notice(
            "no-steps",
            "No whole step was found, so figures are for the window. Put an NVTX range around each step, or "
            "give --name a kernel that runs once a step.",
        )


def _idle_flags(activity: pd.DataFrame, options: Options) -> Iterator[Notice]:
    for label, entries in options.stream_flags().items():
        absent = [
            str(stream) if rank is None else f"{rank}:{stream}"
            for rank, stream in entries
            if not ((activity["stream"] == stream) & (rank is None or activity["rank"] == rank)).any()
        ]
        if absent:
            used = some(sorted(set(activity["stream"].tolist()) - {-1}), 12)
            yield Notice("no-such-stream", f"--{label}-streams: no kernel runs on {some(absent)}. In use: {used}.")


def check_health(
    job: Job, tables: dict[str, pd.DataFrame], clocks: Clocks, timeline: Timeline, options: Options
) -> list[Notice]:
    windows = tables["ranks"]
    return [
        *_capture(job, windows),
        *_analysis(job, windows, tables["communicators"], clocks, timeline),
        *_idle_flags(tables["activity"], options),
    ]
