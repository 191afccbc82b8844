"""Choose how many layers each virtual stage gets."""

import numpy as np

from .model import Model
from .setups import Layers, Setup, stages_of

# A layer is only moved if that gains this part of a step.
_LEAST_GAIN_OF_A_MOVE = 0.005


def _with_one_more(setup: Setup, layers: Layers, stage: int) -> Layers:
    """Add a layer to a stage's smallest chunk."""
    own = np.flatnonzero(stages_of(setup.schedule) == stage)
    smallest = min(own, key=layers.__getitem__)
    return tuple(count + (index == smallest) for index, count in enumerate(layers))


def _with_one_less(setup: Setup, layers: Layers, stage: int) -> Layers | None:
    """Take a layer from a stage's largest chunk, or return None if each has only one."""
    own = np.flatnonzero(stages_of(setup.schedule) == stage)
    largest = max(own[::-1], key=layers.__getitem__)
    if layers[largest] == 1:
        return None
    return tuple(count - (index == largest) for index, count in enumerate(layers))


def even_layers(model: Model, setup: Setup) -> Layers:
    """Spread the layers evenly. The remainder goes to the stages that have least to do."""
    schedule = setup.schedule
    each, rest = divmod(sum(model.costs.layers), schedule.virtual_stages)
    layers = (each,) * schedule.virtual_stages
    load_ns = model.load_ns(setup._replace(layers=tuple(count + 1 for count in layers)))
    for stage in np.resize(np.argsort(load_ns, kind="stable"), rest).tolist():
        layers = _with_one_more(setup, layers, stage)
    return layers


def _moved(model: Model, setup: Setup, layers: Layers) -> Layers | None:
    """Move a layer from the busiest stage to the idlest, or return None if none can move."""
    busiest = int(model.load_ns(setup._replace(layers=layers)).argmax())
    fewer = _with_one_less(setup, layers, busiest)
    if fewer is None:
        return None
    larger = layers
    for stage in range(setup.schedule.stages):
        larger = _with_one_more(setup, larger, stage)
    load_ns = model.load_ns(setup._replace(layers=larger))
    load_ns[busiest] = np.inf
    return _with_one_more(setup, fewer, int(load_ns.argmin()))


def best_layers(model: Model, setup: Setup) -> Layers:
    """Search for the layers that give a set-up the shortest step.

    One layer at a time moves from the busiest stage to the idlest, and the best split on the way is
    kept, if it beats the even one. An even split is not always best: with few micro-batches, the
    first stage has time to spare.
    """
    best = model.layers_of(setup)
    best_ns = model.likely_ns(setup)
    seen, layers = {best}, _moved(model, setup, best)
    even = setup._replace(layers=even_layers(model, setup))
    if (even_ns := model.likely_ns(even)) < (1 - _LEAST_GAIN_OF_A_MOVE) * best_ns:
        best, best_ns = model.layers_of(even), even_ns
    while layers and layers not in seen and setup.schedule.stages > 1:
        seen.add(layers)
        step_ns = model.likely_ns(setup._replace(layers=layers))
        if step_ns < (1 - _LEAST_GAIN_OF_A_MOVE) * best_ns:
            best, best_ns = layers, step_ns
        layers = _moved(model, setup, layers)
    return best
