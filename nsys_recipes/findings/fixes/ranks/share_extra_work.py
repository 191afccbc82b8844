"""Drop or share out work that only some ranks do.

The evidence is a straggler that runs more kernels than its peers.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....analyses.stragglers.reasons import MORE
from ....common.text import rank_list
from ..diagnosis import Diagnosis
from ..fix import Fix, Proposal

FIX = Fix("share-extra-work", "Find the work that only some ranks do, and drop or share it.")


def propose(run: Diagnosis) -> Iterator[Proposal]:
    """Propose it for each straggler with more kernels."""
    for finding, worst in run.stragglers():
        if worst.kind == MORE:
            remedy = (
                f"Find the work that runs only on {rank_list(finding.ranks)}, and drop or share it."
            )
            yield run.for_stragglers(replace(finding, remedy=remedy), FIX)
