"""One rank with as many ranges as kernels, as `nsys profile --pytorch` records a training job."""

import numpy as np
import pandas as pd

from .synthetic import KERNEL, NVTX, PUSH_POP_RANGE, RUNTIME, Tables

_LAYERS = 50
_KERNELS = ("nvjet_tst_128x256", "vectorized_elementwise_kernel<4, MulFunctor<float>>")
_PROCESS = 1 << 24
_FORWARD_THREAD, _BACKWARD_THREAD = _PROCESS + 1, _PROCESS + 2

# Each pass through a layer has three ranges and launches three kernels.
_PER_PASS = 3
_PASS_NS = 90_000
_KERNEL_NS = 20_000


def _names(layer: pd.Series, sequence: pd.Series, is_backward: pd.Series) -> list[pd.Series]:
    """Of each pass's three ranges, from the outermost in."""
    numbered = ", seq = " + sequence.astype(str) + ", op_id = " + layer.index.astype(str)
    node = "autograd::engine::evaluate_function: MmBackward0, op_id = 1"
    product = "aten::mm" + numbered + ", sizes = [[512, 1024], [1024, 1024]]"
    return [
        ("layers." + layer.astype(str)).mask(is_backward, node),
        ("MmBackward0" + numbered).where(is_backward, "mlp"),
        product,
    ]


def annotated_rank(count: int) -> Tables:
    """About `count` of each. The host is late for every kernel, so each gap needs its place."""
    passes = pd.Series(np.arange(count // _PER_PASS))
    step, place = divmod(passes, 2 * _LAYERS)
    is_backward = place >= _LAYERS
    layer = place.mask(is_backward, 2 * _LAYERS - 1 - place)
    thread = np.where(is_backward, _BACKWARD_THREAD, _FORWARD_THREAD)
    began = passes * _PASS_NS + 1000

    levels = [
        pd.DataFrame(
            {"text": names, "start": began + depth, "end": began + _PASS_NS - 1000 - depth}
        )
        for depth, names in enumerate(_names(layer, step * _LAYERS + layer, is_backward))
    ]
    steps = began.groupby(step).agg(["min", "max"])
    of_steps = pd.DataFrame({"start": steps["min"] - 1, "end": steps["max"] + _PASS_NS - 999})
    ranges = pd.concat(
        [
            *(level.assign(globalTid=thread) for level in levels),
            of_steps.assign(text="step " + steps.index.astype(str), globalTid=_FORWARD_THREAD),
        ]
    )

    number = np.arange(len(passes) * _PER_PASS)
    launch = number * (_PASS_NS // _PER_PASS) + 2000
    name = np.minimum(number % _PER_PASS, 1)
    kernels = {"start": launch + 5000, "end": launch + 5000 + _KERNEL_NS, "shortName": name}
    calls = {"start": launch, "end": launch + 3000, "globalTid": np.repeat(thread, _PER_PASS)}
    return {
        KERNEL: pd.DataFrame(kernels).assign(
            correlationId=number + 1, globalPid=_PROCESS, deviceId=0, streamId=7
        ),
        RUNTIME: pd.DataFrame(calls).assign(correlationId=number + 1, nameId=len(_KERNELS)),
        NVTX: ranges.assign(eventType=PUSH_POP_RANGE),
        "StringIds": pd.DataFrame({"value": [*_KERNELS, "cudaLaunchKernel"]}).reset_index(
            names="id"
        ),
    }
