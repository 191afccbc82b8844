"""Links to a rank and time on the page's timeline. The script timeline_links.js follows them."""

from ..bundle.summary import Finding

# By kind of finding, which call its link selects on the rank: `longest`, `transfer` (the longest
# without its waiting), or `late` (the one for which the rank comes last by most).
_PICKS = {"straggler": "late", "imbalance": "late", "stall": "late", "slow-link": "transfer"}


def to_timeline(rank: int, start_ns: int, end_ns: int, **selection: object) -> str:
    """Build a link to a stretch of a rank's timeline.

    `selection` says what to highlight there: `call`, a row of `collectives`; `pick` (see `_PICKS`),
    perhaps with `role`; or `path`, for the critical path.
    """
    further = "".join(f"&{key}={value}" for key, value in selection.items())
    return f"#rank={rank}&start={start_ns}&end={end_ns}{further}"


def to_finding(finding: Finding) -> str:
    """Build a link to where a finding can be seen. Empty if the finding has no `moment`."""
    moment = finding.moment
    if moment is None:
        return ""
    selection = {"role": moment.role, "pick": "longest"} if moment.role else {}
    if finding.kind in _PICKS and (finding.ranks or moment.role):
        selection["pick"] = _PICKS[finding.kind]
    return to_timeline(moment.rank, moment.start_ns, moment.end_ns, **selection)
