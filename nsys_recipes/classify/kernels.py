"""What a kernel's name says. This is the only place that knows kernel names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..intervals import Array
from ..model import Columns, Op
from ..readers.assemble import qualified


class Rule(NamedTuple):
    """`pattern` is searched in the qualified function name, without template arguments. ^ follows a namespace."""

    library: str
    pattern: str
    role: str | None = None  # where the library serves a single kind of parallelism
    op: Op = Op.UNKNOWN  # where the name does not say


_A2A, _SUM, _P2P = Op.ALL_TO_ALL, Op.ALL_REDUCE, Op.SEND_RECV
RULES = (
    Rule("NCCL EP", r"^nccl_ep_jit_ht_|nccl_ep::(\w+::)*(dispatch|combine)$", "ep", _A2A),
    Rule("NCCL", r"^nccl|^rcclGenericKernel|\A_Z\w*?\d(nccl\w*Kernel)"),
    Rule("NCCL device API", r"^(lsa_\w+_alltoall_kernel|(one|two)shot_mc_\w*allreduce_kernel)$"),
    Rule("NCCL device API", r"^ubx_kernel_|^reshardKernelUserWindow"),
    Rule("MSCCL", r"^mscclKernel|mscclpp::(\w+::)*(executionKernel|allreduce|allgather)"),
    Rule("NVSHMEM", r"^(alltoall|broadcast|fcollect|rdxn|reducescatter)_on_stream_kernel"),
    Rule("NVSHMEM", r"^(barrier|sync)_on_stream_kernel|^nvshmemi_(proxy_|signal_op|\w*wait_until)"),
    Rule("DeepEP's pipeline", r"deep_ep::(\w+::)*pp_(send|recv)_impl$", "pp", _P2P),
    Rule(
        "DeepEP",
        r"(deep_ep|dpsk::ep|internode_ll)::(\w+::)*((cached_)?(notify_|hybrid_)?(dispatch|combine)|cached_notify"
        r"|barrier|clean_low_latency_buffer|engram_fetch(_wait)?)(_impl)?$",
        "ep",
        _A2A,
    ),
    Rule("HybridEP", r"hybrid_ep::(dispatch|combine|device_sync|rdma_sync)_kernel$|^ag_nvl_kernel$", "ep", _A2A),
    Rule("userbuffers", r"^userbuffers_fp16_sum_inplace_gpu_\w*_rs", "tp", Op.REDUCE_SCATTER),
    Rule("userbuffers", r"^userbuffers_fp16_sum_inplace_gpu_\w*_ag", "tp", Op.ALL_GATHER),
    Rule("userbuffers", r"^userbuffers_fp16_sum_inplace_gpu_", "tp", _SUM),
    Rule("userbuffers", r"^kuserbuffers_", "tp", _P2P),
    Rule("NVSHMEM", r"^wait_until_on_stream_and_reset$"),
    Rule("custom all-reduce", r"^cross_device_reduce_|^all_reduce_(one|two)_shot_\w*kernel$", "tp", _SUM),
    Rule("custom all-reduce", r"quickreduce::allreduce|^(one|two)[sS]hotAll[rR]educe(Fusion)?Kernel", "tp", _SUM),
    Rule("custom all-reduce", r"^(moe\w+_)?allreduce_fusion_kernel_|^rmsNormLamport$", "tp", _SUM),
    Rule("custom all-reduce", r"^(lamport_style_)?one_shot_(prenorm_)?all_reduce_norm_kernel$", "tp", _SUM),
    Rule("FlashInfer MoE", r"^(moeA2A(Dispatch|Combine)Kernel|moeAllToAllKernel|allToAllMetadataDevice)$", "ep", _A2A),
    Rule("FlashInfer Ulysses", r"^ulysses_a2a_kernel$", "cp", _A2A),
    Rule("FlashInfer", r"mixed_comm::(allreduce|allgather|reducescatter|fused_\w+)_kernel$"),
    Rule("FlashInfer", r"pcie_ipc::(ipc_\w+|push_oneshot_param)_kernel$"),
    Rule("symmetric memory", r"^_?multimem_\w*(reduce|gather)\w*_kernel|^(one|two)_shot_all_reduce_kernel"),
    Rule("symmetric memory", r"^(allToAllV(_2d\w*)?|(barrier|put_signal|wait_signal)_kernel)$"),
)
_COMPILED = [re.compile(rule.pattern.replace("^", r"(?:^|::)")) for rule in RULES]
USER_RULE = len(RULES)
_FUSED = re.compile(r"[fF]usion|_norm_kernel|rmsNorm")


class Trait(IntFlag):
    """What a compute kernel is for, as far as that helps to tell the communication around it."""

    MATMUL = auto()
    ATTENTION = auto()
    NORM = auto()
    BACKWARD = auto()
    OPTIMIZER = auto()
    FSDP_COPY = auto()
    FUSED = auto()  # of a communication kernel: it also computes


_TRAITS = {
    Trait.ATTENTION: r"flash_?(fwd|bwd|attn)|flash::|fmha|attn|attention|sdpa|(\b|_)mha",
    Trait.MATMUL: r"gemm|gemv|nvjet|cutlass|matmul|xmma|cublas|conv(?!ert)|[wd]grad|triton_tem|marlin|fused_moe"
    r"|(\b|_)b?mm(\b|_)|cijk_",
    Trait.NORM: r"layer_?norm|rms_?norm|(\b|_)ln_(fwd|bwd)|rsqrt|gammabeta",
    Trait.BACKWARD: r"backward|bwd|bprop|[wd]grad|_grad_",
    Trait.OPTIMIZER: r"adam|adagrad|adafactor|sgd|lamb(?!da)|muon|optimizer",
    Trait.FSDP_COPY: r"split_with_sizes_copy|chunk_cat",
}


@lru_cache(maxsize=65536)
def describe(name: str, patterns: tuple[str, ...] = ()) -> tuple[int, Op, Trait]:
    """The index of the rule that makes it communication (else -1), its operation, and its traits."""
    function = qualified(name)
    rule = next((i for i, pattern in enumerate(_COMPILED) if pattern.search(function)), -1)
    if rule < 0 and any(re.search(pattern, name) for pattern in patterns):
        rule = USER_RULE
    if rule >= 0:
        op = RULES[rule].op if rule < USER_RULE else Op.UNKNOWN
        op = op or Op.named_in(function.rpartition("::")[2])
        # Up to NCCL 2.13 this one name stands for any operation.
        op = Op.UNKNOWN if op > Op.SEND_RECV or "ncclKernel_SendRecv_RING_SIMPLE" in function else op
        return rule, op, Trait.FUSED if _FUSED.search(function) else Trait(0)
    traits = Trait(0)
    for trait, pattern in _TRAITS.items():
        # Optimizers and CUTLASS's kernels are generic functions, told apart by their template arguments.
        text = name if trait == Trait.OPTIMIZER or "cutlass" in function else function
        if re.search(pattern, text.lower()):
            traits |= trait
    return -1, Op.UNKNOWN, traits & ~Trait.MATMUL if traits & Trait.ATTENTION else traits


@dataclass(frozen=True)
class Kinds(Columns):
    """A row for each of a trace's kernel names."""

    rule: Array
    op: Array
    traits: Array

    @classmethod
    def of(cls, names: Sequence[str], patterns: tuple[str, ...]) -> "Kinds":
        return cls(*np.array([describe(name, patterns) for name in names], np.int16).reshape(-1, 3).T)

    @property
    def communicates(self) -> Array:
        return np.asarray(self.rule >= 0)

    def having(self, trait: Trait) -> Array:
        return np.asarray(self.traits & int(trait) > 0)
