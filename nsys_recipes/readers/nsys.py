"""Traces from an nsys export."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..common.errors import Unreadable
from ..intervals import Array
from ..model import NEVER, Copies, Graphs, Kernels, Origin, Trace
from . import nvtx
from .assemble import in_time_order, pid_of, renumber, require_work, sound, thread_of
from .launch import read_launch
from .tables import STRINGS, Tables, open_tables

KERNEL, GRAPH, RUNTIME, MEMCPY, MEMSET = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "GRAPH_TRACE", "RUNTIME", "MEMCPY", "MEMSET")
)
NODES, SESSION, DIAGNOSTICS = "CUDA_GRAPH_NODE_EVENTS", "TARGET_INFO_SESSION_START_TIME", "DIAGNOSTIC_EVENT"
TABLES = (
    *(KERNEL, GRAPH, RUNTIME, MEMCPY, MEMSET, NODES, SESSION, DIAGNOSTICS, STRINGS, nvtx.TABLE),
    *("MPI_RANKS", "META_DATA_CAPTURE", "TARGET_INFO_SYSTEM_ENV"),
)
_PEER_COPY = 10
_PLACE = ("start", "end", "globalPid", "deviceId")
Rows = dict[str, Array]


def _owner(rows: Rows) -> Array:
    """One number for a GPU and a process, which sorts by GPU."""
    return np.asarray(np.maximum(rows["deviceId"], 0) << 24 | pid_of(rows["globalPid"]))


def _correlation(global_id: Array, correlation: Array) -> Array:
    """Correlation IDs repeat between processes."""
    return np.where(correlation > 0, pid_of(global_id).astype(np.int64) << 32 | correlation, -1)


def _work(export: Tables, table: str) -> Rows:
    """Kernels or graphs, narrowed batch by batch: there can be tens of millions."""
    names = ["correlationId", "streamId", "shortName", "demangledName", "graphNodeId", "gridX", "gridY", "gridZ"]
    count = export.count(table)
    if count and (absent := {"start", "end"} - set(export.columns(table))):
        raise Unreadable(f"its table {table} has no column '{min(absent)}'. Export the report again.")
    work = {name: np.zeros(count, np.int64) for name in ("start", "end", "owner", "key", "name", "node")}
    work |= {name: np.zeros(count, np.int32) for name in ("stream", "blocks")}
    done = 0
    for rows in export.batches(table, [*_PLACE, *names]):
        part = slice(done, done := done + len(rows["start"]))
        short = np.where(rows["shortName"] >= 0, rows["shortName"], rows["demangledName"]).clip(0)
        blocks = np.prod([rows[f"grid{axis}"].clip(1) for axis in "XYZ"], axis=0)
        work["start"][part], work["end"][part], work["owner"][part] = rows["start"], rows["end"], _owner(rows)
        work["key"][part] = _correlation(rows["globalPid"], rows["correlationId"])
        work["name"][part] = np.where(rows["demangledName"] >= 0, rows["demangledName"], short) << 32 | short
        work["stream"][part] = rows["streamId"].clip(0, 2**31 - 1)
        work["blocks"][part] = blocks.clip(1, 2**31 - 1)
        if (rows["graphNodeId"] > 0).any():
            work["node"][part] = rows["graphNodeId"].clip(0)
    return work


def _add_launches(export: Tables, strings: nvtx.Strings, kernels: Rows, graphs: Rows) -> Rows:
    """Fill in `launch` and `thread`. Returns the launch calls that no recorded kernel answers."""
    keys = np.concatenate([kernels["key"], graphs["key"], [-2]])
    keys.sort(kind="stable")
    launch, thread = np.full(len(keys), -NEVER), np.zeros(len(keys), np.int32)
    launching = strings.ids_matching("^cu(da)?Launch(Cooperative)?Kernel")
    orphans = [np.zeros((2, 0), np.int64)]
    for rows in export.batches(RUNTIME, ["start", "globalTid", "correlationId", "nameId"]):
        key = _correlation(rows["globalTid"], rows["correlationId"])
        at = np.searchsorted(keys, key).clip(0, len(keys) - 1)
        hit = (keys[at] == key) & (key >= 0)
        lone = ~hit & np.isin(rows["nameId"], launching)
        orphans.append(np.stack([pid_of(rows["globalTid"][lone]), rows["start"][lone]]))
        np.minimum.at(launch, at[hit], rows["start"][hit])
        hit &= launch[at] == rows["start"]
        thread[at[hit]] = thread_of(rows["globalTid"][hit])
    launch[launch == -NEVER] = NEVER
    for work in (kernels, graphs):
        at = np.searchsorted(keys, work.pop("key"))
        work["launch"], work["thread"] = launch[at], thread[at]
    return dict(zip(("pid", "start"), np.concatenate(orphans, axis=1)))


def _captured(nodes: Rows, pid: int, node: Array) -> tuple[Array, Array]:
    """When, and on which thread, each graph node was first made. Instantiating a graph clones its nodes."""
    mine = np.flatnonzero(pid_of(nodes["globalTid"]) == pid)
    if not len(mine):
        return np.full(len(node), NEVER), np.zeros(len(node), np.int32)
    mine = mine[np.lexsort((-nodes["originalGraphNodeId"][mine], nodes["graphNodeId"][mine]))]
    ids, original = nodes["graphNodeId"][mine], nodes["originalGraphNodeId"][mine]
    for _ in range(8):
        at = np.searchsorted(ids, node).clip(0, len(ids) - 1)
        cloned = (ids[at] == node) & (original[at] > 0)
        if not cloned.any():
            break
        node = np.where(cloned, original[at], node)
    return np.where(ids[at] == node, nodes["start"][mine][at], NEVER), thread_of(nodes["globalTid"][mine][at])


def _diagnosed_loss(export: Tables) -> str | None:
    """Only the word that was looked for is kept: a diagnostic can quote the command line.

    "Not all CUDA events might have been collected" is no sign: nsys says so whenever a capture range ends.
    """
    for text in export.text(DIAGNOSTICS, "text").drop_null().to_pylist():
        found = re.search(r"\b(lost|dropped|overflow)", text.lower())
        if found and re.search("CUDA|CUPTI|[Kk]ernel (record|event)|[Aa]ctivity", text):
            return f"nsys's diagnostics say '{found[0]}'"
    return None


def richness(path: Path) -> tuple[bool, ...]:
    """Sorts the exports of one report by what they hold."""
    try:
        with open_tables(path) as export:
            work = export.count(KERNEL) + export.count(GRAPH) > 0
            linked = work and export.count(RUNTIME) > 0
            return linked and nvtx.has_payloads(export), work, linked, export.count(nvtx.TABLE) > 0
    except Unreadable:
        return (False,) * 4


def read(path: Path) -> Iterator[Trace]:
    """One trace for each process on each GPU."""
    with open_tables(path) as export:
        kernels, graphs = _work(export, KERNEL), _work(export, GRAPH)
        valid, valid_graphs = sound(kernels["start"], kernels["end"]), sound(graphs["start"], graphs["end"])
        owners = np.union1d(renumber(kernels["owner"][valid])[1], graphs["owner"][valid_graphs]).tolist()
        require_work(len(owners))
        if not export.count(STRINGS):
            raise Unreadable(f"it lacks the table {STRINGS}, which names the kernels. Export all tables.")
        strings = nvtx.Strings(export)
        orphans = _add_launches(export, strings, kernels, graphs)
        kernels["name"], name_ids = renumber(kernels["name"])
        annotations = nvtx.Nvtx(export, strings)
        nodes = export.integers(NODES, ["start", "globalTid", "graphNodeId", "originalGraphNodeId"])
        tables = [export.integers(table, [*_PLACE, "copyKind"]) for table in (MEMCPY, MEMSET)]
        moves = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        mpi = export.integers("MPI_RANKS", ["globalTid", "rank"])
        session = export.integers(SESSION, ["utcEpochNs"])["utcEpochNs"]
        launch = read_launch(export, len({owner & 0xFFFFFF for owner in owners}))
        loss = _diagnosed_loss(export)

    # A process on several GPUs has one rank number at most; it goes to the GPU that it uses most.
    counts = {owner: int((kernels["owner"] == owner).sum()) for owner in owners}
    main = {owner & 0xFFFFFF: owner for owner in sorted(owners, key=lambda owner: (counts[owner], -owner))}
    for owner in owners:
        pid = owner & 0xFFFFFF
        rows = np.flatnonzero((kernels["owner"] == owner) & valid)
        rows = in_time_order(rows, kernels["start"], kernels["name"], kernels["stream"], kernels["end"])
        source = kernels.pop if owner == owners[-1] else kernels.__getitem__  # the last one frees as it goes
        mine = {name: source(name)[rows] for name in list(kernels) if name != "owner"}
        mine["name"], used = renumber(mine["name"])
        mine["issued"], replayed = mine["launch"].copy(), np.flatnonzero(mine["node"])
        mine["issued"][replayed], mine["thread"][replayed] = _captured(nodes, pid, mine.pop("node")[replayed])
        whole = in_time_order(np.flatnonzero((graphs["owner"] == owner) & valid_graphs), graphs["start"])
        copies = (_owner(moves) == owner) & sound(moves["start"], moves["end"])
        range_names, ranges, calls, groups = annotations.of(pid)
        if sum(other & 0xFFFFFF == pid for other in owners) > 1:  # the calls do not say which GPU they are for
            calls = replace(calls, size=np.full(len(calls), -1), peer=np.full(len(calls), -1))
            groups = [replace(group, position=None) for group in groups]

        claims = dict(zip(["MPI"], mpi["rank"][pid_of(mpi["globalTid"]) == pid].tolist())) | launch.claims
        last_end = max(mine["end"].max(initial=NEVER), graphs["end"][whole].max(initial=NEVER))
        unanswered = int(((orphans["pid"] == pid) & (orphans["start"] > last_end)).sum())
        # A capture that stops leaves a few launches unanswered.
        stopped = f"{unanswered:,} launches follow the last kernel" if unanswered > 10 + len(rows) / 20 else None
        origin = Origin(
            pid=pid,
            device=owner >> 24,
            session_start_ns=int(session[0]) if len(session) and session[0] > NEVER else None,
            host=launch.host,
            claims=claims if main[pid] == owner else {},
            world_size=launch.world_size,
            declared=launch.declared,
            declared_order=launch.declared_order,
            groups=groups,
            reversed_events=counts[owner] - len(rows),
            lost_records=stopped or loss,
        )
        yield Trace(
            origin,
            strings[name_ids[used] >> 32].fill_null("unnamed").to_pylist(),
            strings[name_ids[used] & 0xFFFFFFFF].fill_null("unnamed").to_pylist(),
            range_names,
            Kernels(**mine),
            Graphs(graphs["start"][whole], graphs["end"][whole], graphs["launch"][whole]),
            Copies(moves["start"][copies], moves["end"][copies], moves["copyKind"][copies] == _PEER_COPY),
            ranges,
            calls,
        )
