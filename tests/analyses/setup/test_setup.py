import json

import pytest
from helpers import GEMM, ONE, analyze, export, shared

from nsys_recipes.label.kernels.framework_names import framework_among
from nsys_recipes.trace.nsys.grid_flags import named_framework


@pytest.mark.parametrize(
    "name", ["graph_nsys", "graph_kineto", "symmetric_async", "symmetric_decode", "titan_1f1b"]
)
def test_the_known_answers(name, newest_nsys):
    folder = shared(f"changes/{name}")
    true = json.loads((folder / "expected.json").read_text())["job"]
    assert analyze(folder, nsys_path=newest_nsys).summary["job"].items() >= true.items()


@pytest.mark.parametrize(
    ("name", "true"),
    [
        ("changes/mega_vpp", {"framework": "megatron", "schedule": "interleaved", "chunks": 2}),
        ("frameworks/deepspeed_zero3", {"framework": "deepspeed", "gradient_overlap": True}),
        ("frameworks/jax_tp2_dp2", {"framework": "jax", "compiled": None}),
        ("frameworks/titan_cp2_kineto", {"framework": "torchtitan", "recompute": True}),
        ("frameworks/titan_tp2_pp2_dp2", {"framework": "torchtitan", "gradient_dtype": "fp32"}),
        ("public/modded-nanogpt", {"framework": "pytorch", "compiled": True}),
        ("public/tracelens/vllm_decode.json.gz", {"framework": "vllm", "recompute": None}),
        ("public/tracelens/sglang_Qwen3-8B_decode.json.gz", {"framework": "sglang"}),
    ],
)
def test_other_frameworks(name, true, newest_nsys):
    assert analyze(shared(name), nsys_path=newest_nsys).summary["job"].items() >= true.items()


def test_what_a_trace_does_not_show_is_null():
    job = analyze(export("r", ONE)).summary["job"]
    assert {key for key, value in job.items() if value is not None} == {"cuda_graphs", "nodes"}


@pytest.mark.parametrize(
    ("between", "is_unfused"),
    [
        (["softmax_warp_forward"], True),
        (["masked_fill_kernel", "cunn_SoftMaxForward", "fused_dropout_kernel"], True),
        (["softmax_warp_forward", "gatherTopK"], False),
        (["softmax_warp_forward", "nll_loss_forward_reduce_cuda_kernel_2d"], False),
        (["cunn_SoftMaxForward<4, float, LogSoftMaxForwardEpilogue>"], False),
    ],
)
def test_a_softmax_between_products_is_attention_unless_it_is_a_loss_or_router(between, is_unfused):
    names = [GEMM, *between, GEMM]
    kernels = [(name, 100 * index, 100 * index + 90) for index, name in enumerate(names)]
    fused = analyze(export("r", kernels)).summary["job"]["fused_attention"]
    assert fused == (False if is_unfused else None)


@pytest.mark.parametrize(
    ("command", "framework"),
    [
        ("torchrun pretrain-gpt.py --num-layers 8", "megatron"),
        ("python /vllm/x.py --tensor-model-parallel-size 2", "megatron"),
        ("torchrun -m torchtitan.train --job.config-file a.toml", "torchtitan"),
        ("/usr/bin/deepspeed train.py", "deepspeed"),
        ("python train.py --deepspeed ds.json", "deepspeed"),
        ("python /home/megatron/deepspeed-tests/train.py", None),
        ("vllm serve model", "vllm"),
    ],
)
def test_a_command_names_its_framework(command, framework):
    assert named_framework(command) == framework


def test_a_framework_outranks_the_pytorch_below_it():
    assert framework_among(["aten::mm", "TENSOR_MODEL_PARALLEL_GROUP"]) == "megatron"
    assert framework_among(["vllm::moe_forward", "sgl_kernel::rmsnorm"]) == "sglang"
    assert framework_among(["step 1"]) is None
