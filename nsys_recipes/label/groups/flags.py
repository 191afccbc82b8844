"""The roles that the user gives, with --tp-streams and the like or with --comm-role."""

from fnmatch import fnmatchcase
from itertools import repeat

import pandas as pd

from ...common.errors import RecipeError
from ...common.stream_lists import in_two_lists
from ...common.text import some
from ...options import Options
from .communicators import BY_ID, Communicator, Verdict

# The start of an ID must be this long, as in git, so that it is not taken for a stream's number.
_SHORTEST_ID_PREFIX = 4
_DECIMAL_DIGITS_OF_AN_ID = 20
_NAMES_IN_AN_ERROR = 8


def stream_labels(options: Options, rank: int) -> dict[int, str]:
    """Return the label that the --*-streams flags give each of a rank's streams.

    RANK:ID outranks ID. A role outranks compute: it is for the stream's communication kernels.
    """
    for_all: dict[int, set[str]] = {}
    for_this_rank: dict[int, set[str]] = {}
    for label, entries in options.stream_flags().items():
        for flagged_rank, stream in entries:
            if flagged_rank is None:
                for_all.setdefault(stream, set()).add(label)
            elif flagged_rank == rank:
                for_this_rank.setdefault(stream, set()).add(label)
    labels = {}
    for stream, given in (for_all | for_this_rank).items():
        roles = sorted(given - {"compute"})
        if len(roles) > 1:
            raise in_two_lists(f"stream {stream}", f"--{roles[0]}-streams", f"--{roles[1]}-streams")
        labels[stream] = roles[0] if roles else "compute"
    return labels


def by_stream_flags(communicator: Communicator, options: Options) -> Verdict | None:
    """Return the role that the flags give all its streams on all members, if they give just one."""
    labels = set()
    for member in communicator.members:
        given = stream_labels(options, member.rank.number)
        labels |= {given.get(stream, "compute") for stream in member.endpoint.streams}
    if len(labels) > 1 or "compute" in labels:
        return None
    role = labels.pop()
    return Verdict(role, "given", f"--{role}-streams")


def _is_named(name: str, found_by: str, pattern: str) -> bool:
    """Say whether a pattern of --comm-role means the communicator that has this name.

    A pattern can be the name, a wildcard, the start of a long ID, or the ID in decimal as nsys
    shows it.
    """
    key = name.partition("/")[0]
    if fnmatchcase(name, pattern) or pattern == key.partition("@")[0]:
        return True
    is_decimal = pattern.isdecimal() and len(pattern) <= _DECIMAL_DIGITS_OF_AN_ID
    if is_decimal and f"{int(pattern):016x}" == key:
        return True
    prefix = pattern.lower().removeprefix("0x")
    has_nccl_id = found_by == BY_ID and not key.startswith("pg")
    return has_nccl_id and len(prefix) >= _SHORTEST_ID_PREFIX and key.startswith(prefix)


def apply_comm_roles(communicators: list[Communicator], options: Options) -> list[Communicator]:
    """Apply --comm-role. Of several patterns the last counts, and stream flags outrank them all."""
    judged = list(communicators)
    for pattern, role in (options.comm_role or {}).items():
        for index, each in enumerate(communicators):
            if _is_named(each.name, each.found_by, pattern) and not by_stream_flags(each, options):
                judged[index] = each.judged(Verdict(role, "given", "--comm-role"))
    return judged


def patterns_used(tables: list[pd.DataFrame], options: Options) -> list[set[str]]:
    """Find for each run's table of communicators the patterns of --comm-role that name one.

    IDs differ between runs, so a pattern need only fit one run. Else this raises RecipeError.
    """
    patterns = options.comm_role or {}
    used = [
        {
            pattern
            for pattern in patterns
            if any(map(_is_named, table["name"], table["members_by"], repeat(pattern)))
        }
        for table in tables
    ]
    for pattern in patterns:
        if not any(pattern in own for own in used):
            names = [name for table in tables for name in table["name"]]
            known = some(names, _NAMES_IN_AN_ERROR) or "none"
            raise RecipeError(
                f"--comm-role: no communicator is named '{pattern}'. There are: {known}."
            )
    return used
