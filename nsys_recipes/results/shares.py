"""From how long each set of labels was active to the states, the roles' times and the pie."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from ..common.vocabulary import COMPUTE, GRAPH, LABELS, PARTS, ROLES, STATES
from ..intervals import Array


def state_of(present: Array) -> Array:
    """The position in STATES for each row of a boolean table with a column per label."""
    computes, communicates = present[:, COMPUTE], present[:, : len(ROLES)].any(axis=1)
    cases = {
        "overlap": computes & communicates,
        "compute": computes,
        "communicate": communicates,
        "graph": present[:, GRAPH],
    }
    return np.select(list(cases.values()), [STATES.index(state) for state in cases], STATES.index("empty"))


def exposure(present: Array) -> Array:
    """Sets x roles: where k roles run and no compute does, each gets 1/k."""
    roles = present[:, : len(ROLES)] & ~present[:, [COMPUTE]]
    return np.asarray(roles / np.maximum(roles.sum(axis=1, keepdims=True), 1))


def divide(duration: Array, present: Array) -> dict[str, Array]:
    """`duration` is spans x sets and `present` is sets x labels. Each result has a value per span."""
    state = state_of(present)
    figures = {"window_ns": duration.sum(axis=1)}
    figures |= {f"{name}_ns": duration[:, state == i].sum(axis=1) for i, name in enumerate(STATES)}
    # Rounding the running sum keeps the roles' exposed times adding up to Communicate exactly.
    running = np.cumsum(duration @ exposure(present), axis=1)
    exposed = np.diff(np.floor(running + 0.5).astype(np.int64), axis=1, prepend=0)
    for i, role in enumerate(ROLES):
        figures[f"{role}_total_ns"] = duration[:, present[:, i]].sum(axis=1)
        figures[f"{role}_exposed_ns"] = exposed[:, i]
    return figures


def pie(figures: pd.DataFrame) -> pd.DataFrame:
    """A column of nanoseconds for each slice. Every row adds up to its window."""
    source = {part: f"{part}_exposed_ns" if part in ROLES else f"{part}_ns" for part in PARTS}
    slices = pd.DataFrame({part: figures[column] for part, column in source.items()})
    return slices.assign(compute=figures["compute_ns"] + figures["overlap_ns"])


def relabel(activity: pd.DataFrame, ids: Mapping[str, Iterable[int | str]]) -> pd.DataFrame:
    """States and roles by rank and sub-range, with the labels that `ids` gives instead of the inferred ones.

    An entry is a stream, "RANK:STREAM" or a communicator's name; "RANK:STREAM" wins over a stream, and a
    stream over a name. Streams count as in the --*-streams flags. Communication not listed is unknown.
    """
    keys = activity["rank"].astype(str) + ":" + activity["stream"].astype(str)
    by_name = activity["kind"] == "communication"
    has = {kind: keys.isin(keys[activity["kind"] == kind]) for kind in ("communication", "compute")}
    label = activity["kind"].replace({"communication": "unknown"}).astype(object)
    for column in (activity["communicator"], activity["stream"].astype(str), keys):
        for name, entries in sorted(ids.items(), key=lambda item: item[0] != "compute"):
            listed = column.isin([str(entry) for entry in entries]) & activity["kind"].isin(list(has))
            if name == "compute":
                label[listed & (~by_name | ~has["compute"] | (column.name == "communicator"))] = name
            else:
                label[listed & (by_name | ~has["communication"])] = name
    bits = activity.assign(bit=label.map({name: 1 << i for i, name in enumerate(LABELS)}).fillna(0).astype(int))
    span = ["subrange", "rank"]
    sets = (
        bits.drop_duplicates([*span, "set", "bit"]).groupby([*span, "set"]).agg({"bit": "sum", "duration_ns": "first"})
    )
    table = sets.groupby([*span, "bit"])["duration_ns"].sum().unstack(fill_value=0)
    present = table.columns.to_numpy()[:, None] >> np.arange(len(LABELS)) & 1 > 0
    return pd.DataFrame(divide(table.to_numpy(), present), index=table.index).reset_index()
