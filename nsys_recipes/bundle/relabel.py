"""Split the time again with other labels for the streams, from the table `activity` alone.

The notebook does this with its editable lists, one for each label (a role, or compute). An *entry*
of such a list is a stream (24), a stream of one rank ("3:24") or a communicator.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..common import parsing
from ..common.errors import RecipeError
from ..common.stream_lists import in_two_lists, unused
from ..common.vocabulary import LABELS, ROLES
from .shares import divide

Entry = int | str

# In what `relabel` gives, the rows of the steady steps have this in place of a sub-range's number.
STEADY_STEPS = -1

# Where too many streams overlap on a rank, `activity` pools them into one member of the kind POOLED
# for each label. The streams that those stand for are listed under the set SET_OF_THE_POOLED.
POOLED = "pooled"
SET_OF_THE_POOLED = -1

_LISTED_LABELS = ("compute", *ROLES)

# Time that roles share is rounded, so a change in one role can move another's by this much.
_ROUNDING_NS = 2


class Effects(NamedTuple):
    """What lists without a mistake do that their author may not expect."""

    shared: dict[str, list[str]]  # by role: its entries that are also in the list for compute
    overruled: dict[str, list[str]]  # by label: its entries that no kernel gets it from
    now_unknown: list[int]  # the streams whose communication had a role, and is in no list
    still_compute: list[int]  # the streams that compute, and are in no list
    changes_labels: bool  # whether any kernel counts as something else than in the analysis


def list_name(label: str) -> str:
    """Name the notebook's list for a label."""
    return "Other_ID" if label == "other" else f"{label.upper()}_ID"


def _read(label: str, given: object, activity: pd.DataFrame) -> list[str]:
    """Parse one label's list into entries as text. As for a flag, a number or text will do too."""
    if label not in _LISTED_LABELS:
        raise RecipeError(f"there is no list '{label}'. There are: {', '.join(_LISTED_LABELS)}.")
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
                    f"{list_name(label)}: {error} Nor is it the name of a communicator."
                ) from None
    if message := unused(list_name(label), streams, activity):
        raise RecipeError(message)
    return entries + [
        str(stream) if rank is None else f"{rank}:{stream}" for rank, stream in streams
    ]


def _kind_of(entry: str, activity: pd.DataFrame) -> str:
    return "communicator" if (activity["communicator"] == entry).any() else "stream"


def _refuse_compute_with_a_role(
    computing: list[str], role_of: Mapping[str, str], activity: pd.DataFrame
) -> None:
    """Refuse an entry for both compute and a role, unless it computes and communicates."""
    tracks = _tracks(activity)
    mixed = tracks[tracks.groupby(["rank", "stream"])["kind"].transform("nunique") > 1]
    may_be_in_both = {*mixed["stream"].astype(str), *_rank_and_stream(mixed)}
    for entry in computing:
        if entry in role_of and entry not in may_be_in_both:
            raise RecipeError(
                f"{_kind_of(entry, activity)} {entry} is in both {list_name('compute')} and "
                f"{list_name(role_of[entry])}, but it does not both compute and communicate. "
                "Remove it from one of the two."
            )


def _checked(ids: Mapping[str, object], activity: pd.DataFrame) -> dict[str, list[str]]:
    """Parse all labels' lists. Raises RecipeError for what the flags would refuse or warn of."""
    lists = {label: _read(label, given, activity) for label, given in ids.items()}
    role_of: dict[str, str] = {}
    for role in sorted(lists.keys() - {"compute"}):
        for entry in lists[role]:
            if role_of.setdefault(entry, role) != role:
                what = f"{_kind_of(entry, activity)} {entry}"
                raise in_two_lists(what, list_name(role_of[entry]), list_name(role))
    _refuse_compute_with_a_role(lists.get("compute", []), role_of, activity)
    return lists


def _rank_and_stream(activity: pd.DataFrame) -> pd.Series:
    return activity["rank"].astype(str) + ":" + activity["stream"].astype(str)


def _tracks(activity: pd.DataFrame) -> pd.DataFrame:
    """Keep one row for each kind of kernel, communicator and label on each rank's stream."""
    on_streams = activity[activity["stream"] >= 0]
    return on_streams.drop_duplicates(["rank", "stream", "kind", "communicator", "label"])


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


def changed_columns(activity: pd.DataFrame, split: pd.DataFrame) -> list[str]:
    """List the columns in which rows that `relabel` gave differ from the analysis's own."""
    rows = pd.concat([activity, _in_steady_steps(activity)], ignore_index=True)
    rows = rows[rows["subrange"].isin(split["subrange"])]
    span = ["subrange", "rank"]
    difference = split.set_index(span) - _divided(rows, rows["label"]).set_index(span)
    return list(difference.columns[(difference.abs() > _ROUNDING_NS).any()])


def effects(activity: pd.DataFrame, ids: Mapping[str, object]) -> Effects:
    """Find the entries that are shared, overruled or unlisted. A mistake raises RecipeError."""
    tracks = _tracks(activity)
    lists = {label: dict.fromkeys(listed) for label, listed in _checked(ids, tracks).items()}
    labels = _labels(tracks, {label: list(listed) for label, listed in lists.items()})
    as_entries = (tracks["communicator"], tracks["stream"].astype(str), _rank_and_stream(tracks))
    in_effect = {pair for entries in as_entries for pair in zip(entries, labels)}
    computing = lists.get("compute", {})

    shared, overruled = {}, {}
    for label, listed in lists.items():
        if entries := [each for each in listed if label != "compute" and each in computing]:
            shared[label] = entries
        if entries := [each for each in listed if (each, label) not in in_effect]:
            overruled[label] = entries

    every_entry = [entry for listed in lists.values() for entry in listed]
    is_listed = np.any([entries.isin(every_entry) for entries in as_entries], axis=0)
    is_changed = labels != tracks["label"]
    communicates = (tracks["kind"] == "communication").groupby(as_entries[-1]).transform("any")

    def streams(is_meant: pd.Series) -> list[int]:
        return sorted(set(tracks["stream"][is_meant].tolist()))

    return Effects(
        shared,
        overruled,
        now_unknown=streams(is_changed & (labels == "unknown")),
        still_compute=streams((labels == "compute") & ~is_listed & ~communicates),
        changes_labels=bool(is_changed.any()),
    )


def stream_ids(activity: pd.DataFrame) -> dict[str, list[Entry]]:
    """Find the shortest lists for which `relabel` gives the labels that the analysis used."""
    tracks = _tracks(activity)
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
