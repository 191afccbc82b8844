import numpy as np
import pytest
from helpers import random_ranges

from nsys_recipes.label.kernels.range_names import layer_of, path_of
from nsys_recipes.label.kernels.range_tree import nearest, outermost
from nsys_recipes.trace.model import NONE


@pytest.mark.parametrize("seed", range(30))
def test_ancestors_against_walking_up(seed):
    random = np.random.default_rng(seed)
    parent = random_ranges(random).parent
    is_wanted = random.random(len(parent)) < 0.4

    def wanted_above(row):
        return [] if row == NONE else [row] * int(is_wanted[row]) + wanted_above(parent[row])

    found = [wanted_above(row) or [NONE] for row in range(len(parent))]
    assert nearest(parent, is_wanted).tolist() == [rows[0] for rows in found]
    assert outermost(parent, is_wanted).tolist() == [rows[-1] for rows in found]


@pytest.mark.parametrize(
    ("name", "path", "layer"),
    [
        ("ProfilerStep#12", "ProfilerStep#*", ""),
        ("decoder.layers.3.mlp.linear_fc1", "decoder.layers.*.mlp.linear_fc1", "decoder.layers.3"),
        ("Block12", "Block*", "Block12"),
        ("FSDP::all_gather (norm, output)", "FSDP::all_gather (norm, output)", "norm, output"),
        ("FSDP::backward_prefetch for 2", "FSDP::backward_prefetch for *", "2"),
        ("Conv2d", "Conv2d", ""),
        (
            "execute_32_context_0(sq0sk0)_generation_32(sq32sk5)",
            "execute_*_context_*_generation_*",
            "",
        ),
        ("## Call CompiledFxGraph " + "f2a" * 17 + " ##", "## Call CompiledFxGraph * ##", ""),
        (
            "Thunk:#name=jit(f)/transpose(jvp(layer_2))/dot,hlo_op=c.1#",
            "jit(f) / layer_* / dot",
            "layer_2",
        ),
        ("Thunk:#name=jit(f)/jvp(layer_2)/dot,hlo_op=c.2#", "jit(f) / layer_* / dot", "layer_2"),
        ("Thunk:#hlo_op=loop_add_fusion.6,unique_hlo_op_id=5#", "loop_add_fusion", ""),
        ("a / b", "a/b", ""),
        ("", "unnamed", ""),
    ],
)
def test_names(name, path, layer):
    assert (path_of(name), layer_of(name)) == (path, layer)
