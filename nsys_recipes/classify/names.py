"""The roles that frameworks state in the names of their groups and ranges."""

import re

_GROUPS = {
    "tp": r"(EXPERT_)?TENSOR_MODEL_PARALLEL_GROUP|EXPERT_TENSOR_PARALLEL_GROUP|(mesh_)?(e?tp|tensor_parallel)",
    "pp": r"PIPELINE_MODEL_PARALLEL_GROUP|(POSITION_)?EMBEDDING_GROUP|(mesh_)?(pp|pipeline_parallel)",
    "cp": r"CONTEXT_PARALLEL_GROUP|HIERARCHICAL_CONTEXT_PARALLEL_GROUP_L\d+|(mesh_)?(cp|context_parallel)",
    "ep": r"EXPERT_MODEL_PARALLEL_GROUP|(mesh_)?(ep|expert_parallel)",
    "dp": r"(INTRA_PARTIAL_|INTER_PARTIAL_)?(EXPERT_)?DATA_PARALLEL_GROUP(_WITH_CP)?(_AG)?(_WITH_GTP_REMAT)?"
    r"|(mesh_)?(dp|dp_replicate|dp_shard|e?fsdp|batch|dp_shard_cp|dp_cp|dp_shard_(mod|in)_ep|data_parallel)",
    "other": r"MODEL_PARALLEL_GROUP|TENSOR_AND_(DATA|CONTEXT)_PARALLEL_GROUP(_WITH_CP)?|mesh_loss(_mesh)?"
    r"|EXPERT_TENSOR_(AND_MODEL|MODEL_PIPELINE)_PARALLEL_GROUP(_WITH_EGTP)?"
    r"|INTRA_DISTRIBUTED_OPTIMIZER_INSTANCE_GROUP|(EXPERT_)?GTP_WEIGHT_REMAT_GROUP",
}
# Megatron-LM, Transformer Engine, DeepSpeed, and PyTorch's FSDP and DDP. Later roles win where ranges nest.
_RANGES = {
    "dp": r"^FSDP::(all_gather|pre_forward|pre_backward|post_backward|\w+_prefetch)|\.fsdp_(gather|scatter)"
    r"|FullyShardedDataParallel\._(pre|post)_|allreduce_gradients|all_gather_coalesced|__avg_scatter_grads"
    r"|torch\.distributed\.ddp\.reducer",
    "pp": r"(^|[._])(send|recv)_(forward|backward)",
    "tp": r"_(CopyTo|ReduceFrom|ScatterTo|GatherFrom|ReduceScatterTo)(Model|Sequence)ParallelRegion"
    r"|LinearWithGradAccumulationAndAsyncCommunication|_VocabParallelCrossEntropy"
    r"|\.(row_parallel_comm|column_parallel_comm_|input_cast_comm)",
    "ep": r"(Fused|HybridEP)(Dispatch|Combine)",
    "cp": r"AttnFuncWithCP|AllToAll4D|_SeqAllToAll",
}
RANGE_PATTERNS = {role: re.compile(pattern) for role, pattern in _RANGES.items()}
ALL_TO_ALL_RANGE = re.compile(r"^(nccl:all_to_all|c10d::alltoall)")


def role_of_group(description: str) -> str | None:
    """Whole names only: dp_shard_cp is not CP. vLLM adds a suffix after a colon."""
    name = description.partition(":")[0]
    return next((role for role, pattern in _GROUPS.items() if re.fullmatch(pattern, name)), None)
