"""Links to a place on the page's timeline. The script timeline.js follows them."""

from ..bundle.summary import Finding

# Of the call that a link selects on its rank: `longest`, `transfer` (the longest without its
# waiting), or `late` (the one for which the rank comes last by most).
_PICKS = {"straggler": "late", "imbalance": "late", "stall": "late", "slow-link": "transfer"}


def to_timeline(rank: int, start_ns: int, end_ns: int, **selection: object) -> str:
    """`selection` is `call`, a row of `collectives`; `pick`, perhaps with `role`; or `path`."""
    further = "".join(f"&{key}={value}" for key, value in selection.items())
    return f"#rank={rank}&start={start_ns}&end={end_ns}{further}"


def to_finding(finding: Finding) -> str:
    """Empty if it has no moment."""
    moment = finding.moment
    if moment is None:
        return ""
    selection = {"role": moment.role, "pick": "longest"} if moment.role else {}
    if finding.kind in _PICKS and (finding.ranks or moment.role):
        selection["pick"] = _PICKS[finding.kind]
    return to_timeline(moment.rank, moment.start_ns, moment.end_ns, **selection)
