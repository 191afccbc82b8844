"""Count streams as something else, from the table `activity` alone, as the notebook does.

An *entry* names what to count: a stream (24), a stream of one rank ("3:24") or a communicator.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from ..common.vocabulary import LABELS
from .shares import divide

Entry = int | str


def _rank_and_stream(activity: pd.DataFrame) -> pd.Series:
    return activity["rank"].astype(str) + ":" + activity["stream"].astype(str)


def _labels(activity: pd.DataFrame, ids: Mapping[str, Iterable[Entry]]) -> pd.Series:
    """As with the flags, a stream's label is for its kernels of that kind, or else for all."""
    place = _rank_and_stream(activity)
    communicates = activity["kind"] == "communication"
    computes = activity["kind"] == "compute"
    takes_a_role = communicates | (computes & ~place.isin(place[communicates]))
    takes_compute = computes | (communicates & ~place.isin(place[computes]))

    label = activity["kind"].replace({"communication": "unknown"}).astype(object)
    # What is assigned later wins.
    compute_first = sorted(ids, key=lambda name: name != "compute")
    for column, may_be_compute in (
        (activity["communicator"], communicates),
        (activity["stream"].astype(str), takes_compute),
        (place, takes_compute),
    ):
        for name in compute_first:
            is_listed = column.isin([str(entry) for entry in ids[name]])
            label[is_listed & (may_be_compute if name == "compute" else takes_a_role)] = name
    return label


def relabel(activity: pd.DataFrame, ids: Mapping[str, Iterable[Entry]]) -> pd.DataFrame:
    """States and roles by rank and sub-range, with the entries in `ids` for each label.

    A rank's stream wins over a stream, and a stream over a communicator. Communication that is not
    listed is unknown.
    """
    bit_of_label = {label: 1 << position for position, label in enumerate(LABELS)}
    bits = _labels(activity, ids).map(bit_of_label).fillna(0).astype(int)
    span = ["subrange", "rank"]
    # With each label once, the sum of a set's bits is the mask of its labels.
    labels_in_sets = activity.assign(mask=bits).drop_duplicates([*span, "set", "mask"])
    sets = labels_in_sets.groupby([*span, "set"]).agg({"mask": "sum", "duration_ns": "first"})
    duration = sets.groupby([*span, "mask"])["duration_ns"].sum().unstack(fill_value=0)
    present = duration.columns.to_numpy()[:, None] & list(bit_of_label.values()) > 0
    figures = divide(duration.to_numpy(), np.asarray(present))
    return pd.DataFrame(figures, index=duration.index).reset_index()


def stream_ids(activity: pd.DataFrame) -> dict[str, list[Entry]]:
    """The shortest lists for which `relabel` gives the labels that the analysis used."""
    lanes = activity[activity["stream"] >= 0]
    lanes = lanes.drop_duplicates(["rank", "stream", "kind", "communicator", "label"])
    lanes = lanes.assign(place=_rank_and_stream(lanes))
    computes_on_rank = (lanes["label"] == "compute").groupby([lanes["stream"], lanes["rank"]]).any()
    computes_on_all = computes_on_rank.groupby("stream").all()
    ids: dict[str, list[Entry]] = {"compute": computes_on_all.index[computes_on_all].tolist()}

    # Beside communication, a stream's compute kernels stay compute whatever the lists say.
    communicates = lanes["kind"] == "communication"
    lanes = lanes[communicates | ~communicates.groupby(lanes["place"]).transform("any")]

    def has_one_label(column: str) -> pd.Series:
        return lanes.groupby(column)["label"].transform("nunique") == 1

    # Only names can tell apart the communicators of one stream. Only a rank's stream can except
    # that rank from its communicator.
    name_will_do = has_one_label("communicator") & (lanes["kind"] == "communication")
    by_name = name_will_do | ~has_one_label("place")
    entries = lanes["communicator"].where(by_name, lanes["place"]).astype(object)
    entries = entries.mask(has_one_label("stream"), lanes["stream"].astype(object))
    for label, entry in zip(lanes["label"], entries):
        ids.setdefault(label, []).append(entry)
    return {label: list(dict.fromkeys(listed)) for label, listed in ids.items()}
