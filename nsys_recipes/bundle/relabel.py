"""Split the time again with other labels for the streams, from the table `activity` alone.

The notebook does this with its editable lists, one for each label (a role, or compute). An *entry*
of such a list is a stream (24), a stream of one rank ("3:24") or a communicator.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from ..common import parsing
from ..common.errors import RecipeError
from ..common.stream_lists import in_two_lists, unused
from ..common.vocabulary import LABELS
from .shares import divide

Entry = int | str

# In what `relabel` gives, the rows of the steady steps have this in place of a sub-range's number.
STEADY_STEPS = -1

# Where too many streams overlap on a rank, `activity` pools them into one member of the kind POOLED
# for each label. The streams that those stand for are listed under the set SET_OF_THE_POOLED.
POOLED = "pooled"
SET_OF_THE_POOLED = -1


def _list_name(label: str) -> str:
    return "Other_ID" if label == "other" else f"{label.upper()}_ID"


def _read(label: str, given: object, activity: pd.DataFrame) -> list[str]:
    """Parse one label's list into entries as text. As for a flag, a number or text will do too."""
    names = set(activity["communicator"].unique()) - {""}
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    entries: list[str] = []
    streams: list[tuple[int | None, int]] = []
    for item in map(str, items):
        for word in [item] if item in names else parsing.words(item):
            if word in names:
                entries.append(word)
                continue
            try:
                streams += parsing.streams(word)
            except RecipeError as error:
                raise RecipeError(
                    f"{_list_name(label)}: {error} Nor is it the name of a communicator."
                ) from None
    if message := unused(_list_name(label), streams, activity):
        raise RecipeError(message)
    return entries + [
        str(stream) if rank is None else f"{rank}:{stream}" for rank, stream in streams
    ]


def _checked(ids: Mapping[str, object], activity: pd.DataFrame) -> dict[str, list[str]]:
    """Parse all labels' lists. Raises RecipeError for what the flags would refuse or warn of."""
    lists = {label: _read(label, given, activity) for label, given in ids.items()}
    role_of: dict[str, str] = {}
    for role in sorted(lists.keys() - {"compute"}):
        for entry in lists[role]:
            if role_of.setdefault(entry, role) != role:
                kind = "communicator" if (activity["communicator"] == entry).any() else "stream"
                raise in_two_lists(f"{kind} {entry}", _list_name(role_of[entry]), _list_name(role))
    return lists


def _rank_and_stream(activity: pd.DataFrame) -> pd.Series:
    return activity["rank"].astype(str) + ":" + activity["stream"].astype(str)


def _labels(activity: pd.DataFrame, ids: Mapping[str, list[str]]) -> pd.Series:
    """Give each row of `activity` the label that the lists assign to it.

    As with the flags, a role applies to a stream's communication kernels and "compute" to its
    compute kernels. If the stream has none of that kind, the label applies to all its kernels.
    """
    rank_stream = _rank_and_stream(activity)
    communicates = activity["kind"] == "communication"
    computes = activity["kind"] == "compute"
    takes_a_role = communicates | (computes & ~rank_stream.isin(rank_stream[communicates]))
    takes_compute = computes | (communicates & ~rank_stream.isin(rank_stream[computes]))

    label = activity["kind"].replace({"communication": "unknown"}).astype(object)
    label = label.mask(label == POOLED, activity["label"])
    # What is assigned later wins.
    compute_first = sorted(ids, key=lambda name: name != "compute")
    for column, may_be_compute in (
        (activity["communicator"], communicates),
        (activity["stream"].astype(str), takes_compute),
        (rank_stream, takes_compute),
    ):
        for name in compute_first:
            is_listed = column.isin(ids[name])
            label[is_listed & (may_be_compute if name == "compute" else takes_a_role)] = name
    return label


def _refuse_pooled(activity: pd.DataFrame, labels: pd.Series) -> None:
    changed = activity[(activity["set"] == SET_OF_THE_POOLED) & (labels != activity["label"])]
    for rank, stream, label in changed[["rank", "stream", "label"]].itertuples(index=False):
        raise RecipeError(
            f"stream {stream} of rank {rank} can only count as {label} here: so many streams "
            "overlap on that rank that the bundle pools them. Run the recipe again with a flag "
            "such as --tp-streams."
        )


def _divided(activity: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """Sum states and roles by rank and sub-range, with each row counted as its one of `labels`."""
    bit_of_label = {label: 1 << position for position, label in enumerate(LABELS)}
    bits = labels.map(bit_of_label).fillna(0).astype(int)
    span = ["subrange", "rank"]
    # With each label once, the sum of a set's bits is the mask of its labels.
    labels_in_sets = activity.assign(mask=bits).drop_duplicates([*span, "set", "mask"])
    sets = labels_in_sets.groupby([*span, "set"]).agg({"mask": "sum", "duration_ns": "first"})
    duration = sets.groupby([*span, "mask"])["duration_ns"].sum().unstack(fill_value=0)
    present = duration.columns.to_numpy(int)[:, None] & list(bit_of_label.values()) > 0
    figures = divide(duration.to_numpy(int), np.asarray(present))
    return pd.DataFrame(figures, index=duration.index).reset_index()


def _in_steady_steps(activity: pd.DataFrame) -> pd.DataFrame:
    """Return the activity within steady steps as a sub-range's rows. An older bundle gives none."""
    rows = activity[activity["step_ns"].fillna(0) > 0]
    return rows.assign(subrange=STEADY_STEPS, duration_ns=rows["step_ns"].astype(int))


def steady_split(activity: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that `relabel` gives for the steady steps, with the analysis's own labels."""
    rows = _in_steady_steps(activity)
    return _divided(rows, rows["label"])


def relabel(activity: pd.DataFrame, ids: Mapping[str, object]) -> pd.DataFrame:
    """Sum states and roles by rank and sub-range, with `ids` listing the entries of each label.

    A rank's stream wins over a stream, and a stream over a communicator. Communication that is not
    listed is unknown. A list with a mistake raises RecipeError.
    """
    lists = _checked(ids, activity)
    rows = pd.concat([activity, _in_steady_steps(activity)], ignore_index=True)
    labels = _labels(rows, lists)
    _refuse_pooled(rows, labels)
    return _divided(rows, labels)


def stream_ids(activity: pd.DataFrame) -> dict[str, list[Entry]]:
    """Find the shortest lists for which `relabel` gives the labels that the analysis used."""
    tracks = activity[activity["stream"] >= 0]
    tracks = tracks.drop_duplicates(["rank", "stream", "kind", "communicator", "label"])
    tracks = tracks.assign(place=_rank_and_stream(tracks))
    computes_on_rank = (
        (tracks["label"] == "compute").groupby([tracks["stream"], tracks["rank"]]).any()
    )
    computes_on_all = computes_on_rank.groupby("stream").all()
    ids: dict[str, list[Entry]] = {"compute": computes_on_all.index[computes_on_all].tolist()}

    # Beside communication, a stream's compute kernels stay compute whatever the lists say.
    communicates = tracks["kind"] == "communication"
    tracks = tracks[communicates | ~communicates.groupby(tracks["place"]).transform("any")]

    def has_one_label(column: str) -> pd.Series:
        return tracks.groupby(column)["label"].transform("nunique") == 1

    # Only names can tell apart the communicators of one stream. Only a rank's stream can except
    # that rank from its communicator.
    name_will_do = has_one_label("communicator") & (tracks["kind"] == "communication")
    by_name = name_will_do | ~has_one_label("place")
    entries = tracks["communicator"].where(by_name, tracks["place"]).astype(object)
    entries = entries.mask(has_one_label("stream"), tracks["stream"].astype(object))
    for label, entry in zip(tracks["label"], entries):
        ids.setdefault(label, []).append(entry)
    return {label: list(dict.fromkeys(listed)) for label, listed in ids.items()}
