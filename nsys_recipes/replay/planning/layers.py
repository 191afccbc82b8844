"""Count the layers of each virtual stage by the kernels that repeat, and find their share of it.

All layers are taken to be alike. Beside them, the first virtual stage has the embedding and the
last has the head.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.arrays import Array
from ...common.pass_orders import FORWARD, WEIGHT
from ..engine import Durations
from ..graph import Unpredictable
from .passes import Passes

# A kernel that stands for a layer takes this part of a forward pass on every stage. Those that
# only prepare a micro-batch take less.
_LEAST_SHARE_OF_A_LAYER = 0.005

# Every kind of layer multiplies matrices at least so often.
_FEWEST_PRODUCTS = 2


class Kernels(NamedTuple):
    """One micro-batch's kernels in one direction. Tables are virtual stages x kinds of kernel."""

    launches: pd.DataFrame
    ns: pd.DataFrame
    is_product: Array  # by kind: it is a matrix product
    is_attention: Array  # by kind: it is part of attention, fused or not
    like: Array  # by virtual stage: itself, or the recorded one that stands in for it

    @classmethod
    def of(cls, passes: Passes, case: Durations, is_forward: bool) -> "Kernels":
        """Average the forward passes, or all others.

        Across stages, all products with weights count as one kind, as their names depend on the
        GPU.
        """
        graph, table = passes.graph, passes.table
        contents, kinds = graph.contents, graph.kinds
        is_chosen = ((table["kind"] == FORWARD) == is_forward) & ~table["is_joined"]
        stage_of_pass = table["virtual_stage"].where(is_chosen, -1)
        virtual_stage = np.full(len(graph.nodes.rank), -1)
        virtual_stage[passes.nodes] = stage_of_pass.to_numpy()[passes.pass_of_node]
        is_kernel = (kinds.kernel_class != "")[contents.kind]
        rows = np.flatnonzero((virtual_stage[contents.node] >= 0) & is_kernel)

        is_product = kinds.kernel_class == "gemm"
        in_attention = (kinds.kernel_class == "attention") | kinds.in_unfused_attention
        names = np.where(is_product & (passes.schedule.virtual_stages > 1), "", kinds.name)
        node, kind = contents.node[rows], contents.kind[rows]
        launches = pd.DataFrame(
            {"count": contents.count[rows], "ns": contents.share[rows] * case.work_ns[node]}
        )
        keys = [virtual_stage[node], is_product[kind], in_attention[kind], names[kind]]
        totals = launches.groupby(keys).sum().unstack([1, 2, 3], fill_value=0)
        totals = totals.div(
            stage_of_pass[is_chosen & (table["kind"] != WEIGHT)].value_counts(), axis=0
        )
        levels = totals["ns"].columns.get_level_values
        is_product, is_attention = (levels(level).to_numpy(bool) for level in (0, 1))
        totals = totals.loc[passes.like].reset_index(drop=True)
        return cls(totals["count"], totals["ns"], is_product, is_attention, passes.like)

    @property
    def weight_products_ns(self) -> Array:
        """The time of each virtual stage's products with weights, or with their gradients."""
        return np.asarray(self.ns.loc[:, self.is_product & ~self.is_attention].sum(axis=1))


def _repeating(forward: Kernels) -> Array | None:
    """Count the layers as the launches of a kernel that runs once in a layer, or return None.

    That is the rarest kernel whose launches are in proportion to the matrix products on all virtual
    stages. Only the last may have more products, for the head. If there is no other to compare it
    with, the kernel must be attention's.
    """
    recorded, like = np.unique(forward.like, return_inverse=True)
    launches = forward.launches.iloc[recorded]
    products = launches.loc[:, forward.is_product].sum(axis=1).to_numpy()
    shares = forward.ns.div(forward.ns.sum(axis=1), axis=0)
    may_count = (shares >= _LEAST_SHARE_OF_A_LAYER).all().to_numpy()
    if len(products) == 1:
        may_count = may_count & forward.is_attention
    for count in sorted(launches.loc[:, may_count].to_numpy().T, key=sum):
        *others, last = products / count
        usual = others[0] if others else last // 1
        is_whole = (count % 1 == 0).all() and usual % 1 == 0
        is_even = all(each == usual for each in others) and last >= usual
        if is_whole and is_even and usual >= _FEWEST_PRODUCTS:
            return np.asarray(count[like], np.int64)
    return None


def count_layers(forward: Kernels, given_total: int | None) -> Array:
    """Count each virtual stage's layers. A given total is shared out by the matrix products."""
    counted = _repeating(forward)
    if counted is not None and given_total in (None, counted.sum()):
        return counted
    if given_total is None:
        raise Unpredictable(
            "no kernel repeats with the layers, so give their number with --model-layers"
        )
    products = forward.launches.loc[:, forward.is_product].sum(axis=1).to_numpy()
    ends = np.rint(np.cumsum(products) * given_total / max(products.sum(), 1)).astype(np.int64)
    layers = np.diff(ends, prepend=0)
    if not layers.all():
        raise Unpredictable(f"--model-layers {given_total} leaves a stage without a layer")
    return np.asarray(layers)


def _in_layers(kernels: Kernels, layers: Array) -> Array:
    """Find the part of each kernel's launches that the layers make, as virtual stages x kinds."""
    count = kernels.launches.to_numpy()
    per_layer = (count / layers[:, None]).min(axis=0)
    if len(layers) == 1:
        per_layer = np.floor(per_layer)
    return np.asarray(per_layer * layers[:, None] / count.clip(np.finfo(float).tiny))


def _reference(layers: Array) -> int:
    """Choose the virtual stage with most layers, other than the last, whose head would mislead."""
    return int(layers[: max(len(layers) - 1, 1)].argmax())


def _slowness(kernels: Kernels, layers: Array) -> Array:
    """Say how slow each virtual stage is against the reference, by what only layers run."""
    only_in_layers = np.isclose(_in_layers(kernels, layers), 1).all(axis=0)
    pace = kernels.ns.to_numpy()[:, only_in_layers].sum(axis=1) / layers
    usual = pace[_reference(layers)]
    return np.asarray(pace / usual if usual else np.ones(len(layers)))


def layers_share(kernels: Kernels, layers: Array, busy_ns: Array) -> Array:
    """Estimate the share of each virtual stage's passes that its layers take.

    `busy_ns` is the length of those passes. The share is measured on the reference, and carried
    over to the last by how much slower or faster that is. The others have nothing but layers.
    """
    reference = _reference(layers)
    ns = kernels.ns.to_numpy()[reference]
    share = (ns * _in_layers(kernels, layers)[reference]).sum() / ns.sum()
    layer_ns = _slowness(kernels, layers) * share * busy_ns[reference] / layers[reference]
    shares = np.minimum(layer_ns * layers / busy_ns, 1)
    shares[1:-1] = 1
    return np.asarray(shares)


def head_size(forward: Kernels, layers: Array) -> float:
    """Estimate how many layers' parameters the head has, as products take time by their weights."""
    ns, reference = forward.weight_products_ns, _reference(layers)
    is_weight_product = forward.is_product & ~forward.is_attention
    in_layers = forward.ns.to_numpy()[reference] * _in_layers(forward, layers)[reference]
    layer_ns = in_layers[is_weight_product].sum() / layers[reference]
    if not layer_ns:
        return 0
    return float(max(ns[-1] / (layer_ns * _slowness(forward, layers)[-1]) - layers[-1], 0))


def heads_share_of_small_kernels(forward: Kernels, layers: Array) -> float:
    """Return the part of the last virtual stage's memory-bound forward time that is no layer's."""
    ns = forward.ns.to_numpy()[-1] * ~forward.is_product
    return float(1 - (ns * _in_layers(forward, layers)[-1]).sum() / max(ns.sum(), 1))
