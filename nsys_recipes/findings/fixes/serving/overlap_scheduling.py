"""Schedule a server's next step while the GPU runs this one.

The evidence is a GPU that is empty between two forward passes, while the host samples, schedules
and prepares inputs. With the fix a step takes as long as the slower of the two: the pass, or all of
the host's work. So nothing is gained where the host is as slow as the step is now. A pipeline's
gaps are more_batches.py's.
"""

from collections.abc import Iterator

from ....bundle.summary import Finding
from ....common.text import ms
from ....replay.ranges import MODELLED, Error, Gain
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix(
    "overlap-scheduling",
    "Prepare the next step while this one runs.",
    {
        "vllm": "--async-scheduling",
        "sglang": "drop --disable-overlap-schedule",
    },
)

_SMALLEST_GAIN = 0.05

# If less than this part of the gap can hide, the host is slow throughout, and launching is why.
_LEAST_HIDDEN = 0.5

# A profiler slows the host, and most of all the launch of a graph whose kernels it traces.
_ERROR_UNDER_A_PROFILER = Error(0.3, 1.1)


def gain_ns(run: Diagnosis) -> int:
    """Return what the fix gains, or 0 if it is not to be proposed."""
    host_ns = run.measured.launches["host_ns"].astype(float).max()
    if run.served.empty or run.mean["pp_kernels"] or run.facts.has_few_steps or not host_ns > 0:
        return 0
    profiler_ns = run.profiler_ns or 0
    # Where ranks work together, the others wait for the slowest host in communication.
    # A host that is ahead already falls behind in a few steps only, so the median counts too.
    gap_ns = run.served.groupby("rank")["gap_ns"].agg(["mean", "median"]).min(axis=None)
    gained_ns = min(gap_ns - profiler_ns, run.facts.step_ns - host_ns)
    least_ns = max(_SMALLEST_GAIN * run.facts.step_ns, _LEAST_HIDDEN * (gap_ns - profiler_ns))
    return round(gained_ns) if gained_ns >= least_ns else 0


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it if the GPU waits between passes for a host that has time to spare during them."""
    if not (gained_ns := gain_ns(run)):
        return
    gap_ns = round(run.served["gap_ns"].mean())
    text = f"Between two passes, the GPU waits {run.facts.amount(gap_ns)} for the scheduler."
    caveat, error = "Some is the profiler's cost: give --unprofiled-step.", _ERROR_UNDER_A_PROFILER
    if run.profiler_ns is not None:
        gap_ns -= run.profiler_ns
        caveat, error = f"Without the profiler, {ms(gap_ns)} of that are left.", MODELLED
    finding = Finding(
        "empty",
        gap_ns,
        gap_ns,
        text,
        scenario="the host's work between passes hidden under them",
        evidence={"gap_ns": gap_ns},
        caveat=caveat,
    )
    yield Proposal(finding, FIX, gain=Gain(gained_ns), covers=("empty",), error=error)
