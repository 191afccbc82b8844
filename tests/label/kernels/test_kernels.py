import pytest
from helpers import GEMM, analyze, codes, export, states

from nsys_recipes.label.kernels.kinds import RULES, Trait, describe
from nsys_recipes.trace.model import Op

COMMUNICATION = {
    None: """
    ncclKernel_AllReduce_RING_LL_Sum_float(ncclWorkElem) ncclDevKernel_SendRecv
    ncclAllReduceRingLLKernel_sum_f32 ncclSymDevKernel_AllGather_LLMC
    ncclSymkDevKernel_AllReduce_AGxLL_R_sum_bf16 ncclDevKernel_Generic_1
    ncclDevKernelDebug_Generic rcclGenericKernel<4> _Z39ncclDevKernel_AllReduce_Sum_f32_RING_LLPv
    lsa_simple_alltoall_kernel oneshot_mc_allreduce_kernel twoshot_mc_poison_allreduce_kernel
    ubx_kernel_rs reshardKernelUserWindow mscclKernel_Sum_half_LL_false
    mscclpp::executionKernel<half> mscclpp::allreduceNvlsPacket
    mscclpp::collective::allgatherFullmesh2 alltoall_on_stream_kernel<int> rdxn_on_stream_kernel
    barrier_on_stream_kernel_threadgroup<1> nvshmemi_proxy_rma_entrypoint_blocking
    nvshmemi_signal_op_kernel nvshmemi_signal_wait_until_on_stream_kernel
    wait_until_on_stream_and_reset multimem_all_reduce_kernel<float>
    multimem_one_shot_reduce_kernel two_shot_all_reduce_kernel_inplace one_shot_all_reduce_kernel
    allToAllV_2d c10d::symmetric_memory::barrier_kernel _multimem_all_gather_3_kernel
    _multimem_reduce_scatter_kernel flashinfer::mixed_comm::fused_allreduce_allgather_kernel
    pcie_ipc::ipc_rsag_kernel
    """,
    "ep": """
    deep_ep::intranode::dispatch<8,768>(int4*) deep_ep::legacy::internode_ll::combine<true>
    deep_ep::internode::cached_notify deep_ep::intranode::cached_notify_combine
    deep_ep::intranode::barrier<8> dpsk::ep::internode::notify_dispatch
    deep_ep::elastic::hybrid_dispatch_impl deep_ep::elastic::engram_fetch_wait_impl
    hybrid_ep::dispatch_kernel ag_nvl_kernel nccl_ep_jit_ht_scan_kernel
    nccl_ep::internode_ll::dispatch moeA2ADispatchKernel moeAllToAllKernel
    """,
    "tp": """
    userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8> userbuffers_fp16_sum_inplace_gpu_mc_ag
    kuserbuffers_pushrecv vllm::cross_device_reduce_1stage<half,2>
    sglang::cross_device_reduce_2stage all_reduce_one_shot_push_kernel
    quickreduce::allreduce_prototype_twoshot tensorrt_llm::kernels::twoShotAllReduceKernel
    rmsNormLamport allreduce_fusion_kernel_oneshot_lamport
    moefinalize_allreduce_fusion_kernel_oneshot_lamport twoshotAllreduceKernel
    lamport_style_one_shot_all_reduce_norm_kernel one_shot_prenorm_all_reduce_norm_kernel
    oneshotAllreduceFusionKernel
    """,
    "pp": "deep_ep::elastic::pp_send_impl deep_ep::elastic::pp_recv_impl",
    "cp": "ulysses_a2a_kernel",
}

LOOK_ALIKES = """
    at::native::reduce_kernel<512> vectorized_gather_kernel _finalize_matmul_scatter_bf16 dispatch
    combine barrier _combined_routing_compute groupnorm_kernel_dispatch_up moe_permute_kernel
    reduce_bf16_cuda deep_ep::layout::get_dispatch_layout
    deep_ep::elastic::dispatch_copy_epilogue_impl moeLocalGatherDevice
    deep_ep::elastic::combine_reduce_epilogue_impl trtllm_allreduce::rms_norm_kernel
    oneRankReduce<ncclFuncSum> triton_poi_fused_add_all_reduce_4
    _scatter_gather_elementwise_kernel splitKreduce_kernel cub::DeviceReduceKernel
    flash_fwd_splitkv_combine_kernel
    cutlass::device_kernel<cutlass::gemm::collective::CollectiveMma>(ncclComm*)
    """


@pytest.mark.parametrize("role", COMMUNICATION)
def test_communication(role):
    for name in COMMUNICATION[role].split():
        for spelling in (name,) if name.startswith("_Z") else (name, f"void {name}"):
            rule = describe(spelling)[0]
            assert rule >= 0 and RULES[rule].role == role, spelling


def test_look_alikes_are_compute():
    assert [name for name in LOOK_ALIKES.split() if describe(f"void {name}")[0] >= 0] == []


@pytest.mark.parametrize(
    ("name", "traits"),
    [
        ("multi_tensor_apply_kernel<TernaryOpScalarFunctor, LerpFunctor<float>>", Trait.OPTIMIZER),
        ("multi_tensor_apply_kernel<UnaryOpFunctor<float>, Sqrt<float>>", Trait.OPTIMIZER),
        ("multi_tensor_apply_kernel<CopyFunctor<float>>", Trait(0)),
        ("fast_hadamard_transform_kernel", Trait(0)),
        ("dtype_conversion_kernel", Trait(0)),
        ("implicit_convolve_kernel", Trait.MATMUL),
        ("fbgemm_gpu::permute_2D_data_kernel", Trait(0)),
        ("triton_poi_fused__scaled_mm_clone_3", Trait(0)),
        ("vectorized_elementwise_kernel<4, rsqrt_kernel_cuda(Iterator&)>", Trait.NORM),
        ("reduce_kernel<512, ReduceOp<float, ArgMaxOps<float>>>", Trait.TOKENS),
        ("vllm::rotary_embedding_kernel", Trait(0)),
    ],
)
def test_traits(name, traits):
    assert describe(f"void {name}").traits == traits


def test_operations():
    expected = {
        "ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL": Op.REDUCE_SCATTER,
        "ncclDevKernel_Reduce_Sum_f32_RING_LL": Op.REDUCE,
        "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t": Op.UNKNOWN,
        "void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)": Op.ALL_GATHER,
        "ncclDevKernel_Generic": Op.UNKNOWN,
    }
    assert {name: describe(name)[1] for name in expected} == expected


def test_library_kernels_and_user_patterns_reach_the_result():
    kernels = [(GEMM, 0, 10), ("deep_ep::intranode::dispatch", 10, 30), ("my_exchange", 30, 60)]
    path = export("r", [*kernels, ("allreduce_fusion_kernel_twoshot_sync", 60, 100)])
    assert states(analyze(path)) == {"compute": 40, "communicate": 60}
    result = analyze(path, comm_pattern="^my_")
    roles = result.summary["ranks"][0]["roles"]
    assert {role: roles[role]["total_ns"] for role in roles} == {"ep": 20, "unknown": 30, "tp": 40}
    assert {"fused-kernels", "unknown-role"} <= codes(result)
