"""Find each pipeline stage's forward and backward passes in a graph, and the layers they run."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.arrays import Array, starts_run
from ...common.vocabulary import ARITHMETIC_CLASSES, PHASES
from ..changes.factors import of_roles
from ..engine import Durations, Times
from ..graph import BLOCKING_CALL, NO_SET, Graph, Unpredictable

FORWARD, BACKWARD = map(PHASES.index, ("forward", "backward"))

# A kernel that stands for a layer takes this part of a forward pass on every stage. Those that
# only prepare a micro-batch take less.
_LEAST_SHARE_OF_A_LAYER = 0.005

# Every kind of layer multiplies matrices at least so often.
_FEWEST_PRODUCTS = 2


def filling(stage: int, stages: int, micro_batches: int) -> int:
    """Count the forward passes that a stage runs under 1F1B before it begins to alternate."""
    return min(stages - 1 - stage, micro_batches)


def _one_f_one_b(stage: int, stages: int, micro_batches: int) -> list[int]:
    """List the phases of a stage's passes in one step under 1F1B."""
    ahead = filling(stage, stages, micro_batches)
    alternating = [FORWARD, BACKWARD] * (micro_batches - ahead)
    return [FORWARD] * ahead + alternating + [BACKWARD] * ahead


def _grid(graph: Graph) -> Array:
    """Arrange the rows of `ranks` as stages x pipelines. Each stage has them in the same order."""
    stage = graph.ranks.stage
    sizes = np.bincount(stage.clip(0))
    if not of_roles(graph, ["pp"]).any():
        raise Unpredictable("the job has no pipeline")
    if (stage == NO_SET).any() or len(sizes) == 1 or len(set(sizes)) > 1:
        raise Unpredictable("the ranks' pipeline stages are not known; --layout can tell them")
    return np.argsort(stage, kind="stable").reshape(len(sizes), -1)


class Passes:
    """The forward and backward passes of all ranks, in the steps that count.

    A pass does arithmetic in one phase, between two of the pipeline's sends or receives. Raises
    Unpredictable unless all ranks run them in the order of 1F1B in all those steps.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.grid = _grid(graph)
        nodes, contents = graph.nodes, graph.contents
        self.is_exchange = of_roles(graph, ["pp"])
        self.counts = graph.steps.counts[nodes.step]
        in_pass = (
            np.isin(nodes.phase, (FORWARD, BACKWARD)) & (nodes.part < BLOCKING_CALL) & self.counts
        )
        in_pass &= ~of_roles(graph, ["pp", "dp", "other"])
        rows = np.flatnonzero(in_pass)
        keys = (nodes.rank, nodes.step, nodes.phase, np.cumsum(self.is_exchange))
        stretch = np.cumsum(np.any([starts_run(key[rows]) for key in keys], axis=0)) - 1

        multiplies = np.zeros(len(nodes.rank), bool)
        is_arithmetic = np.isin(graph.kinds.kernel_class, ARITHMETIC_CLASSES)
        multiplies[contents.node[is_arithmetic[contents.kind]]] = True
        is_pass = np.bincount(stretch, multiplies[rows])[stretch] > 0
        self.nodes = rows[is_pass]
        self._opens = np.flatnonzero(starts_run(stretch[is_pass]))
        self.first = self.nodes[self._opens]  # the first node of each pass
        self.micro_batches = self._recognise()

    def _recognise(self) -> int:
        """Check that the passes are in the order of 1F1B, and return the micro-batches per step."""
        nodes, (stages, _) = self.graph.nodes, self.grid.shape
        rank_steps = self.grid.size * self.graph.steps.counts.sum()
        micro_batches, rest = divmod(len(self.first), 2 * rank_steps)
        phase = nodes.phase[self.first]
        if micro_batches and not rest:
            orders = [_one_f_one_b(stage, stages, micro_batches) for stage in range(stages)]
            expected = np.array(orders)[
                self.graph.ranks.stage[nodes.rank[self.first]][:: 2 * micro_batches]
            ]
            if (phase == expected.ravel()).all():
                return int(micro_batches)
        raise Unpredictable(
            "its forward and backward passes are not in the order of 1F1B, the only schedule that "
            "is modelled"
        )

    def by_stage(self, values: Array) -> Array:
        """Reshape a value for each pass into stages x pipelines x steps x passes."""
        by_rank = values.reshape(self.grid.size, -1, 2 * self.micro_batches)
        return np.asarray(by_rank[self.grid])

    def timed(self, case: Durations, times: Times) -> tuple[Array, Array]:
        """Return the start and the end of each pass in a replay, shaped as by `by_stage`.

        One starts when the pass before it and the exchanges since have ended, so it includes what
        the host needs to get going. A step's first pass may follow anything, and starts once it is
        launched and the work before it has ended.
        """
        end = np.maximum.reduceat(times.end[self.nodes], self._opens)
        ready = np.append(0, end[:-1])
        exchanges = np.flatnonzero(self.is_exchange)
        following = np.searchsorted(self.first, exchanges)
        is_followed = following < len(self.first)
        np.maximum.at(ready, following[is_followed], times.end[exchanges[is_followed]])
        opening = self.first[:: 2 * self.micro_batches]
        launched = times.at_vertex[opening]
        ready[:: 2 * self.micro_batches] = np.maximum(launched, times.end[opening - 1])
        first_kernel = times.end[self.first] - case.work_ns[self.first]
        return self.by_stage(np.minimum(ready, first_kernel)), self.by_stage(end)


class Layers(NamedTuple):
    """The model's layers on the pipeline's stages. Each array has a value for each stage."""

    number: Array  # how many layers it has
    forward_share: Array  # one layer's share of a pass. The rest, such as the head, cannot move
    backward_share: Array


class _Kernels(NamedTuple):
    """The launches and the time of kernels in one pass, each as stages x kinds of kernel."""

    launches: pd.DataFrame
    ns: pd.DataFrame

    @classmethod
    def of(cls, passes: Passes, ranks: Array, phase: int) -> "_Kernels":
        """Average those ranks' passes of one phase.

        Matrix products count as one kind, named "", as their names depend on the GPU.
        """
        graph = passes.graph
        nodes, contents, kinds = graph.nodes, graph.contents, graph.kinds
        is_chosen = np.zeros(len(nodes.rank), bool)
        is_chosen[passes.nodes] = True
        is_chosen &= np.isin(nodes.rank, ranks) & (nodes.phase == phase)
        rows = np.flatnonzero(is_chosen[contents.node] & (kinds.kernel_class != "")[contents.kind])
        node = contents.node[rows]
        table = pd.DataFrame(
            {
                "stage": graph.ranks.stage[nodes.rank[node]],
                "kind": np.where(kinds.kernel_class == "gemm", "", kinds.name)[contents.kind[rows]],
                "count": contents.count[rows],
                "ns": contents.share[rows] * nodes.work_ns[node],
            }
        )
        totals = table.groupby(["stage", "kind"]).sum().unstack(fill_value=0)
        totals = totals / (passes.micro_batches * graph.steps.counts.sum())
        return cls(totals["count"], totals["ns"])


def _count_layers(forward: _Kernels) -> Array:
    """Count each stage's layers, as the launches of a kernel that runs once in a layer.

    That is the rarest kernel whose launches are in proportion to the matrix products on all stages.
    Only the last stage may have more products, for the head.
    """
    products = forward.launches.get("", pd.Series(0, forward.launches.index)).to_numpy()
    is_notable = (forward.ns.div(forward.ns.sum(axis=1), axis=0) >= _LEAST_SHARE_OF_A_LAYER).all()
    for count in sorted(forward.launches.loc[:, is_notable].to_numpy().T, key=sum):
        per_layer = products / count
        is_whole = (count % 1 == 0).all() and per_layer[0] % 1 == 0
        is_even = (per_layer[:-1] == per_layer[0]).all() and per_layer[-1] >= per_layer[0]
        if is_whole and is_even and per_layer[0] >= _FEWEST_PRODUCTS:
            return np.asarray(count, np.int64)
    raise Unpredictable(
        "no kernel repeats with the layers on all stages, so they cannot be counted"
    )


def _share_of_a_layer(kernels: _Kernels, layers: Array, pass_ns: Array) -> Array:
    """Estimate for each stage the share of a pass that one layer takes.

    It is measured on the stage with most layers, other than the last, whose head would mislead.
    Kernels that only layers run then show how much slower or faster each other stage is.
    """
    count, ns = kernels.launches.to_numpy(), kernels.ns.to_numpy()
    in_layers = (count / layers[:, None]).min(axis=0) * layers[:, None]
    layers_ns = ns * in_layers / count.clip(np.finfo(float).tiny)
    reference = layers[:-1].argmax()
    share = layers_ns[reference].sum() / ns[reference].sum()
    pace = ns[:, np.isclose(in_layers, count).all(axis=0)].sum(axis=1) / layers
    slowness = pace / pace[reference] if pace[reference] else 1
    layer_ns = slowness * share * pass_ns[reference] / layers[reference]
    return np.asarray(np.minimum(layer_ns / pass_ns, 1 / layers))


def find_layers(passes: Passes, forward_ns: Array, backward_ns: Array) -> Layers:
    """Count each stage's layers, and find their share of its passes.

    The times are stages x pipelines. Each stage is judged by its median rank.
    """
    stages = np.arange(len(forward_ns))
    by_time = np.argsort(forward_ns + backward_ns, axis=1, kind="stable")
    pipeline = by_time[:, (by_time.shape[1] - 1) // 2]
    ranks = passes.grid[stages, pipeline]
    forward, backward = (_Kernels.of(passes, ranks, phase) for phase in (FORWARD, BACKWARD))
    count = _count_layers(forward)
    return Layers(
        count,
        _share_of_a_layer(forward, count, forward_ns[stages, pipeline]),
        _share_of_a_layer(backward, count, backward_ns[stages, pipeline]),
    )
