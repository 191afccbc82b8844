"""What a GPU can do at best: dense rates, without sparsity.

The rates follow the tables of torchtitan 0.2.2 and Lightning Fabric 2.6.6, which cite the makers'
data sheets; FP8 runs at the rate of INT8. Bandwidths follow llm-analysis 0.2.2. What those lack is
the makers' commonly quoted figure, not checked against a data sheet: the counts of multiprocessors,
the newer GPUs' bandwidths, and the other formats than 16 bits of the B200, H20, L40S and MI300X.
"""

import re
from functools import cache
from typing import NamedTuple

from ...trace.model import Gpu


class Peak(NamedTuple):
    """The peak rates of one model of GPU, as a whole. Those of arithmetic are in TFLOP/s."""

    name: str  # a regular expression for what the driver calls it
    multiprocessors: int
    gb_s: float | None
    fp32: float | None
    tf32: float | None
    fp16: float  # BF16 too
    fp8: float | None


# The first that matches counts.
PEAKS = (
    Peak(r"\bB200", 148, None, None, 1125, 2250, 4500),
    Peak(r"\bH200 NVL", 132, 4800, 60, 417.5, 835, 1670),
    Peak(r"\bH200", 132, 4800, 66.9, 494.7, 989.4, 1978.9),
    Peak(r"\bH100 NVL", 132, 3900, 60, 417.5, 835, 1670),
    Peak(r"\bH100 PCIe", 114, 2000, 51.2, 378, 756, 1513),
    Peak(r"\bH100 80GB HBM3|\bH100 SXM", 132, 3350, 66.9, 494.7, 989.4, 1978.9),
    Peak(r"\bH20\b", 78, None, None, 74, 148, 296),
    Peak(r"\bA100.*40GB", 108, 1555, 19.5, 156, 312, None),
    Peak(r"\bA100.*PCIe", 108, 1935, 19.5, 156, 312, None),
    Peak(r"\bA100-SXM4-80GB", 108, 2039, 19.5, 156, 312, None),
    Peak(r"\bL40S", 142, 864, 91.6, 183, 362, 733),
    Peak(r"\bL4\b", 58, 300, 30.3, 60, 121, 242),
    Peak(r"\bV100-SXM", 80, 900, 15.7, None, 125, None),
    Peak(r"\bMI300X", 304, 5300, 163.4, 653.7, 1307.4, 2614.9),
)


@cache
def _listed(gpu: Gpu) -> Peak | None:
    return next((peak for peak in PEAKS if re.search(peak.name, gpu.name)), None)


def peak_tflops(gpu: Gpu, number_format: str | None) -> float | None:
    """Return a GPU's peak TFLOP/s in a number format, or None if unknown.

    It is scaled to the multiprocessors that the process had, as under MPS or MIG.
    """
    peak = _listed(gpu)
    if peak is None or gpu.multiprocessors is None:
        return None
    rates = {"fp32": peak.fp32, "tf32": peak.tf32, "fp16": peak.fp16, "fp8": peak.fp8}
    rate = (rates | {"bf16": peak.fp16}).get(number_format or "")
    return rate and rate * gpu.multiprocessors / peak.multiprocessors


def peak_gb_s(gpu: Gpu) -> float | None:
    """Return a GPU's peak memory bandwidth, or None if unknown.

    It is unknown for a part of a GPU, whose share of the bandwidth is not fixed.
    """
    peak = _listed(gpu)
    return peak.gb_s if peak and gpu.multiprocessors == peak.multiprocessors else None
