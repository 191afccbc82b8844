"""Every table of a bundle, with its columns. Times are on the common timeline."""

from collections.abc import Mapping
from typing import ClassVar

import pandas as pd

from ..common.vocabulary import ROLES, STATES, title
from .schema import (
    SECOND_RELEASE,
    THIRD_RELEASE,
    Column,
    Table,
    integer,
    nanoseconds,
    number,
    text,
)

# The dependency graph, which only predictions read. replay/graph.py has its columns.
GRAPH_TABLES = tuple(
    f"replay_{part}"
    for part in ("ranks", "steps", "nodes", "edges", "meetings", "contents", "kinds")
)

# Tables that a later run needs when its input is this bundle. They are private, and may change.
INTERNAL = "internal"
INTERNAL_TABLES = (
    EXTENTS := f"{INTERNAL}/extents",  # start_ns and end_ns of the capture, and of the windows
    SUBRANGE_STREAMS := f"{INTERNAL}/subrange_streams",  # for the predecessor's grouped_stream
    OVERVIEW := f"{INTERNAL}/overview",  # for the page's timeline: see drawing.py
    DETAILS := f"{INTERNAL}/details",
)

_RANK = integer("rank", "The rank's number")
_EXTENT = (
    nanoseconds("start_ns", "Where it begins"),
    nanoseconds("end_ns", "Where it ends"),
)
_PASS = (
    integer("stage", "Of the pipeline, or 0 without one; null if unknown"),
    integer(
        "chunk", "Among its stage's chunks, in the model's order; null if the schedule is unknown"
    ),
    integer("micro_batch", "Counted from 0 in each step; null likewise"),
    text("kind", "forward, backward, or weight if the weights' gradients have a pass of their own"),
    *_EXTENT,
)
_STATES = tuple(nanoseconds(f"{state}_ns", f"In the state {title(state)}") for state in STATES)

# A table has each of these once for every role, as in tp_total_ns.
_ROLE_TIMES = (
    nanoseconds("total_ns", "While a kernel of the role runs"),
    nanoseconds("exposed_ns", "The role's part of Communicate"),
)
_ROLE_DETAILS = (
    integer("kernels", "How many of the role's kernels run"),
    nanoseconds("wait_ns", "Of the total, waiting for peers; null if nothing was matched"),
    nanoseconds("exposed_wait_ns", "Of the exposed time, waiting"),
    nanoseconds("transfer_ns", "Of the total, transfer. What the two leave is unmatched"),
    nanoseconds("exposed_transfer_ns", "Of the exposed time, transfer"),
)


def _for_each_role(columns: tuple[Column, ...]) -> list[Column]:
    return [column._replace(name=f"{role}_{column.name}") for role in ROLES for column in columns]


# The columns that split a stretch of one rank's time into states and roles.
_DIVISION = (
    *_EXTENT,
    nanoseconds("window_ns", "Its length, to which the states add up"),
    *_STATES,
    *_for_each_role(_ROLE_TIMES),
    *_for_each_role(_ROLE_DETAILS),
)
_CAUSES_OF_EMPTY = (
    nanoseconds("peer_copy_ns", "Of Empty, under copies between GPUs"),
    nanoseconds("copy_ns", "Of Empty, under other copies and memsets"),
    nanoseconds("starved_ns", "Of Empty, with no work launched; null without launches"),
)
FIGURES = (*_DIVISION, *_CAUSES_OF_EMPTY)

# The columns that are sums over a set of kernels.
SUMS = (
    integer("count", "How many kernels"),
    nanoseconds("duration_ns", "Their durations"),
    nanoseconds("communication_ns", "Their time under other communication kernels"),
    nanoseconds("compute_ns", "Their time under other compute kernels"),
)

_PATH = text("path", "The names of the nested ranges, joined by ` / `, with counters as `*`")
_IN_STEPS = nanoseconds("step_ns", "Of that, within steady steps")
_MEMORY_LEVELS = (
    integer("allocated_bytes", "In use; only in PyTorch traces", "B"),
    integer("reserved_bytes", "In the allocator's pool; only in PyTorch traces", "B"),
    integer("device_bytes", "All that the process holds; only in nsys reports", "B"),
)


class RunTables:
    """The tables of one run, as attributes."""

    TABLES: ClassVar[tuple[str, ...]]
    tables: Mapping[str, pd.DataFrame]

    ranks = Table(
        "rank, over its window",
        _RANK,
        text("rank_source", "The evidence for that number"),
        text("file", "Its report's stem"),
        text("host", "Its host's name"),
        integer("pid", "Its process"),
        integer("device", "Its GPU"),
        integer("stage", "Its pipeline stage"),
        integer("steps", "How many whole steps it has"),
        nanoseconds("clock_offset_ns", "What was added to its host's clock"),
        *FIGURES,
        number(
            "clock_drift_ppm", "How fast that grows; matching allows for it", "ppm", SECOND_RELEASE
        ),
        text("gpu", "Its GPU's name", SECOND_RELEASE),
        integer("multiprocessors", "Those that the process had", since=SECOND_RELEASE),
        nanoseconds("zero_ns", "Where its own report's time 0 lies", SECOND_RELEASE),
    )
    subranges = Table(
        "rank and sub-range",
        _RANK,
        *_DIVISION,
        integer("subrange", "Counted from 1, as given"),
        *_CAUSES_OF_EMPTY,
    )
    steps = Table(
        "rank and step",
        _RANK,
        integer("step", "Counted from 0, alike on all ranks"),
        nanoseconds("host_ns", "Its length on the host"),
        *FIGURES,
        text("kind", "train, prefill, decode, mixed or unknown", SECOND_RELEASE),
        integer("tokens", "As its name gives them", "tokens", SECOND_RELEASE),
        Column("steady", "boolean", "", "Whether verdicts and metrics rest on it", SECOND_RELEASE),
        Column(
            "warm_up",
            "boolean",
            "",
            "Whether it captures a CUDA graph, or runs eagerly before the first is captured",
            THIRD_RELEASE,
        ),
    )
    communicators = Table(
        "communicator",
        text("name", "Its ID, or what stands in for one"),
        text("role", "Its kind of parallelism"),
        text("confidence", "given, high, medium, low or none"),
        text("why", "The evidence for the role"),
        text("members", "All ranks known to be in it"),
        Column("ranks", "list", "", "The members that were recorded"),
        integer("size", "How many members it has"),
        text("members_by", "How they were found: ID, layout, timing or stream"),
        text("operations", "The commonest first"),
        text("streams", "Those that it runs on"),
        integer("kernels", "Summed over members, as are the next three"),
        integer("matched", "The kernels whose waiting is known"),
        nanoseconds("duration_ns", "Of its kernels"),
        integer("bytes", "Of its calls, as NCCL counts them", "B"),
    )
    bandwidth = Table(
        "communicator, operation and size",
        text("communicator", "Its name"),
        text("role", "Its role"),
        text("operation", "Such as all_reduce"),
        integer("bytes", "Moved by one call. Over 16 sizes are pooled by powers of two", "B"),
        integer("calls", "How many, summed over members"),
        nanoseconds("transfer_ns", "Their mean"),
        number("algbw_gb_s", "Algorithm bandwidth, as in nccl-tests", "GB/s"),
        number("busbw_gb_s", "Bus bandwidth, as in nccl-tests", "GB/s"),
    )
    collectives = Table(
        "matched call: a collective, or the messages between two kernels. In the order of time",
        text("communicator", "Its name"),
        text("role", "Its role"),
        text("operation", "Such as all_reduce"),
        integer("bytes", "As NCCL counts them; of messages, both ways together", "B"),
        integer("members", "How many recorded ranks are in it"),
        integer("step", "That of the last rank; null outside the steps that count"),
        nanoseconds("start_ns", "When the first member starts. The window does not clip a call"),
        nanoseconds("end_ns", "When the last one ends"),
        integer("last_rank", "Of those, the one that starts last"),
        nanoseconds("late_ns", "How long after the last but one it does"),
        nanoseconds("wait_ns", "The sum over its members"),
        nanoseconds("transfer_ns", "What their kernels take beyond waiting, as a mean"),
        nanoseconds("longest_wait_ns", "Of one member"),
        integer("waiting_rank", "That member"),
        nanoseconds("report_ns", "When its kernel starts, as its own report counts time"),
        integer("cause_rank", "The rank at the far end of its chain of waits"),
        since=SECOND_RELEASE,
    )
    kernels = Table(
        "kernel name, over all ranks",
        text("name", "Its function, and for a generic one what it runs"),
        *SUMS,
        integer("step_count", "Those that start within steady steps"),
        nanoseconds("step_ns", "Their durations"),
        integer("beside_count", "Those that ran beside communication and could be compared"),
        nanoseconds("beside_ns", "What those took"),
        nanoseconds("if_alone_ns", "What they would have taken alone"),
        text("short_name", "Its function alone, as in the predecessor's tables", SECOND_RELEASE),
        text("class", "That of most of its time", SECOND_RELEASE),
        nanoseconds(
            "step_wait_ns",
            "Of `step_ns`, waiting for other ranks; null if over a tenth is unmatched",
            THIRD_RELEASE,
        ),
    )
    kernel_names = Table(
        "full name of a kernel, over all ranks",
        text("name", "The name under which `kernels` and `events` list it"),
        text("full_name", "As the trace has it, with template arguments and parameters"),
        since=THIRD_RELEASE,
    )
    streams = Table(
        "rank and stream",
        _RANK,
        integer("stream", "Its ID"),
        *SUMS,
    )
    over_time = Table(
        "rank and equal slice of the window",
        _RANK,
        *_EXTENT,
        *_STATES,
    )
    timeline = Table(
        "rank and segment of one typical step",
        _RANK,
        *_EXTENT,
        text("part", "A state, or a role where only communication runs"),
    )
    activity = Table(
        "member of a set of streams that were active together",
        _RANK,
        integer("subrange", "0 is the window"),
        integer("set", "The set's number within the rank; -1 lists the pooled members"),
        nanoseconds("duration_ns", "How long exactly this set was active"),
        text("kind", "By its kernels' names: compute, communication, graph, empty or pooled"),
        integer("stream", "-1 for graph, empty and pooled"),
        text("communicator", "Its name"),
        text("label", "What it was counted as: a role, compute, graph or empty"),
        nanoseconds("step_ns", "Of the window's duration, within steady steps", SECOND_RELEASE),
    )
    classes = Table(
        "rank, phase and class of kernel",
        _RANK,
        text("phase", "forward, backward, optimizer or unknown"),
        text("class", "Such as gemm, attention or elementwise"),
        integer("count", "How many kernels"),
        nanoseconds("duration_ns", "The sum of their durations"),
        _IN_STEPS,
        since=SECOND_RELEASE,
    )
    operators = Table(
        "operator, shapes and type, over all ranks",
        text("operator", "Such as aten::mm"),
        text("shapes", "Of its tensors, as JSON; `(others)` pools a rank's rarest"),
        text("dtype", "Such as bf16; tf32 for floats on tensor cores"),
        text("class", "Of its main kernel"),
        integer("count", "How many calls"),
        nanoseconds("duration_ns", "The sum of their compute kernels' durations"),
        _IN_STEPS,
        number("flops", "Of the calls that can be counted", "FLOP"),
        number("tflops", "Their rate", "TFLOP/s"),
        number("peak_share", "That rate as a part of the peak"),
        number("bytes", "The least that those calls move", "B"),
        number("gb_s", "Their rate", "GB/s"),
        number("bandwidth_share", "That rate as a part of the peak; only on a whole GPU"),
        since=SECOND_RELEASE,
    )
    ranges = Table(
        "path of nested ranges, over all ranks. Each includes those below it, which follow it",
        _PATH,
        integer("depth", "0 at the top"),
        integer("count", "How often the range was entered"),
        integer("kernels", "How many were launched in it"),
        nanoseconds("duration_ns", "The sum of its compute kernels' durations"),
        nanoseconds("backward_ns", "Of that, in the backward pass"),
        nanoseconds("exposed_ns", "Its communication kernels' part of Communicate"),
        nanoseconds("empty_ns", "The part of Empty that has its place there"),
        *(
            nanoseconds(f"step_{name}_ns", f"Of `{name}_ns`, within steady steps")
            for name in ("duration", "backward", "exposed", "empty")
        ),
        since=SECOND_RELEASE,
    )
    communication_ranges = Table(
        "path, layer and role of communication, over all ranks",
        _PATH,
        text("layer", "The innermost that a range there names, with its number"),
        text("role", "Its kind of parallelism"),
        integer("count", "How many kernels"),
        nanoseconds("duration_ns", "The sum of their durations"),
        nanoseconds("exposed_ns", "Their part of Communicate"),
        nanoseconds("step_exposed_ns", "Of that, within steady steps"),
        since=SECOND_RELEASE,
    )
    idle = Table(
        "rank, cause and place of Empty",
        _RANK,
        text("cause", "host, sync, launch, copy, event, queued, held, earlier or unknown"),
        text(
            "place",
            "A path of ranges, then the Python function, operator, call, copy or next kernel",
        ),
        nanoseconds("duration_ns", "A rank's rows add up to its `empty_ns`"),
        _IN_STEPS,
        nanoseconds("step_after_sync_ns", "Of that, with the host behind because it had blocked"),
        since=SECOND_RELEASE,
    )
    launches = Table(
        "rank whose launches are recorded, over its steady steps",
        _RANK,
        nanoseconds("lead_ns", "The median time from a launch to its kernel's start"),
        number("in_graphs_share", "The part of its kernels' time that CUDA graphs replay"),
        nanoseconds("host_ns", "Per step, the host's time outside calls that wait for the GPU"),
        number("syncs", "Per step, its blocking calls"),
        since=SECOND_RELEASE,
    )
    memory = Table(
        "rank and sample. Of many, each slice of time keeps its highest and lowest",
        _RANK,
        nanoseconds("time_ns", "From when on it holds"),
        *_MEMORY_LEVELS,
        since=SECOND_RELEASE,
    )
    memory_peaks = Table(
        "rank whose memory is recorded",
        _RANK,
        *(level._replace(name=f"peak_{level.name}") for level in _MEMORY_LEVELS),
        integer("capacity_bytes", "Of its GPU", "B"),
        integer("headroom_bytes", "The capacity less the highest peak", "B"),
        integer("unused_bytes", "The pool's peak less that of what is in use", "B"),
        number("growth_bytes", "The mean, from one step's end to the next", "B"),
        integer("growing_steps", "How many steps end higher than the one before"),
        nanoseconds("time_ns", "When the peak is first reached; null if before the capture"),
        text("phase", "That of the kernel which is launched next"),
        _PATH,
        nanoseconds("kernel_ns", "When that kernel starts"),
        since=SECOND_RELEASE,
    )
    passes = Table(
        "pass in a step: one micro-batch's work of one kind on one chunk of layers",
        _RANK,
        integer("step", "Its number"),
        *_PASS,
        since=THIRD_RELEASE,
    )
    advised_passes = Table(
        "pass in one predicted step of the summary's `advised_schedule`, timed from its start",
        *_PASS,
        since=THIRD_RELEASE,
    )
    peer_copies = Table(
        "rank and role of copies between GPUs, over its steady steps",
        _RANK,
        text("role", "Their kind of parallelism"),
        integer("count", "How many copies"),
        integer("bytes", "Their sum", "B"),
        nanoseconds("total_ns", "While one runs"),
        nanoseconds("exposed_ns", "Of that, while no compute kernel runs"),
        since=THIRD_RELEASE,
    )
    experts = Table(
        "rank and layer of experts under EP. Times are sums of durations over its steady steps",
        _RANK,
        integer("layer", "As ranges number it, or else among the layers of experts in one pass"),
        nanoseconds("load_ns", "The experts' compute, between dispatch and combine"),
        nanoseconds("dispatch_transfer_ns", "The exchange before the experts, beyond waiting"),
        nanoseconds("dispatch_late_ns", "Its waiting for a late rank"),
        nanoseconds("combine_transfer_ns", "The exchange after the experts, beyond waiting"),
        nanoseconds("uneven_ns", "Its waiting for a rank whose experts compute for longer"),
        nanoseconds("combine_late_ns", "Its other waiting"),
        nanoseconds("unmatched_ns", "The kernels of both whose waiting is unknown"),
        since=THIRD_RELEASE,
    )
    serving_steps = Table(
        "rank and step of an inference job",
        _RANK,
        integer("step", "As in the table `steps`"),
        text("kind", "prefill, decode, mixed or unknown"),
        Column("clean", "boolean", "", "Whether it is steady, or would be if its kind were"),
        Column("replays_a_graph", "boolean", "", "Whether it launches a CUDA graph"),
        integer("requests", "In its batch, as its name gives them"),
        integer("decodes", "How many of those decode, likewise"),
        integer("tokens", "That it processes, likewise", "tokens"),
        integer("context_tokens", "The sum of its requests' contexts, likewise", "tokens"),
        integer("padded_tokens", "By its kernels' grids, with any padding", "tokens"),
        nanoseconds("duration_ns", "Its length"),
        nanoseconds("gap_ns", "From the last pass's layers to its own: when nothing runs"),
        nanoseconds("pass_ns", "Its length less the time there in which nothing computes"),
        integer("weight_bytes", "That it reads", "B"),
        integer("cache_bytes", "Of keys and values that it reads", "B"),
        nanoseconds("floor_ns", "The time to read those that are known, at the peak bandwidth"),
        since=THIRD_RELEASE,
    )
    serving_kernels = Table(
        "kind of step, kernel name and layer, over all ranks and clean steps",
        text("kind", "As in the table `serving_steps`"),
        text("name", "As in the table `kernels`"),
        text("class", "As in the table `classes`"),
        integer("layer", "As ranges number it, or else by repetition; null outside the layers"),
        integer("count", "How many kernels"),
        nanoseconds("duration_ns", "The sum of their durations"),
        since=THIRD_RELEASE,
    )
    critical_path = Table(
        "segment of the chain of work that makes one typical step as long as it is",
        _RANK,
        *_EXTENT,
        text("part", "compute, a role (its transfer), copy, graph, host, latency or unexplained"),
        text("name", "The kernel that has most of it, or the one that it comes before"),
        since=SECOND_RELEASE,
    )
    critical_kernels = Table(
        "kernel name and class on that path",
        text("name", "As in the table `kernels`"),
        text("class", "As in the table `classes`"),
        nanoseconds("duration_ns", "Its part of the path"),
        since=SECOND_RELEASE,
    )

    @property
    def windows(self) -> pd.DataFrame:
        """Each rank's window, with the columns of `steps`, as if it were one step."""
        unknown = dict.fromkeys(("host_ns", "kind", "tokens"))
        return self.ranks.assign(step=0, steady=True, warm_up=False, **unknown)[self.steps.columns]

    @property
    def steady_steps(self) -> pd.DataFrame:
        """The steady rows of `steps`. In a bundle without the column `steady`, that is all rows."""
        is_steady = self.steps["steady"].to_numpy(bool, na_value=True)
        return self.steps if is_steady.all() else self.steps[is_steady]

    @property
    def analysed_steps(self) -> pd.DataFrame:
        """The rows that findings and metrics rest on: the steady steps, or else the windows."""
        return self.windows if self.steps.empty else self.steady_steps

    @property
    def mean_step_ns(self) -> int:
        """The headline's step, which gains are taken from: the mean of the analysed steps."""
        return round(float(self.analysed_steps["window_ns"].mean()))

    periods = analysed_steps  # its name in 0.1 and 0.2


_RUN = text("run", "The run's name")


class ComparisonTables:
    """The tables of a comparison, as attributes. Times are means per rank and step."""

    TABLES: ClassVar[tuple[str, ...]]
    tables: Mapping[str, pd.DataFrame]

    runs = Table(
        "run",
        _RUN,
        integer("ranks", "How many were recorded"),
        integer("steps", "How many steady ones it has"),
        number("step_ms", "The mean step", "ms"),
        number("change_ms", "From the baseline's", "ms"),
        number("noise_ms", "The 95% margin of that change", "ms"),
        Column("exceeds_noise", "boolean", "", "Whether the change is larger"),
        more_columns="one for each metric, `layout.ROLE` (1 if it is unused) and `params.NAME`",
    )
    parts = Table(
        "run and part of a step",
        _RUN,
        text("part", "compute, graph, empty, or a role with transfer, wait or unsplit"),
        number("ms", "A run's parts add up to its step", "ms"),
        number("change_ms", "From the baseline's", "ms"),
    )
    kernels = Table(
        "kernel name and run after the baseline, largest change beyond waiting first",
        text("name", "As in a run's table `kernels`"),
        number("baseline_count", "Its launches in the baseline"),
        number("baseline_ms", "Their durations", "ms"),
        number("count", "Its launches in this run"),
        number("ms", "Their durations", "ms"),
        _RUN,
        number("change_ms", "The difference", "ms"),
        number(
            "wait_change_ms",
            "Of that, in waiting for other ranks; null if that is unknown",
            "ms",
            THIRD_RELEASE,
        ),
    )
    changes = Table(
        "class, range or cause of Empty, and run after the baseline, largest change first",
        _RUN,
        text("by", "class (of compute), idle (of Empty) or range (of the whole step)"),
        text("name", "The class, the path or the cause. A range counts without those below it"),
        text("place", "For a cause, where most of its change lies"),
        number("baseline_ms", "In the baseline", "ms"),
        number("ms", "In this run", "ms"),
        number("change_ms", "The difference", "ms"),
        since=SECOND_RELEASE,
    )


def declared(kind: type[RunTables] | type[ComparisonTables]) -> list[Table]:
    """List the declarations of a run's or a comparison's tables."""
    return [getattr(kind, name) for name in kind.TABLES]
