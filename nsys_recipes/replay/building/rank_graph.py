"""One rank's part of the dependency graph. results/replay/graph.py says what that is."""

from collections.abc import Iterator

from ...analyses.registry import Subject, rank_analysis
from ...common.arrays import Rows
from .contraction import contract
from .dependencies import find_dependencies
from .host import with_host
from .tasks import gpu_tasks


@rank_analysis
def graph(subject: Subject) -> Iterator[tuple[str, Rows]]:
    """Its nodes and kinds are numbered from 0. `cross/graph.py` joins the ranks."""
    if subject.plan.replayed is None:
        return
    on_gpu, kinds = gpu_tasks(subject, subject.plan.replayed)
    tasks, host = with_host(subject, on_gpu)
    dependencies = find_dependencies(subject.trace, tasks)
    yield from contract(tasks, host, dependencies)
    yield "graph_kinds", kinds
