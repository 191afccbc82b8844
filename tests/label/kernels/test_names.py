from nsys_recipes.label.kernels.framework_names import role_of_group


def test_group_names_match_whole():
    names = [
        "mesh_dp_shard_cp",
        "mesh_dp_shard_mod_ep",
        "mesh_cp",
        "tp:device",
        "MODEL_PARALLEL_GROUP",
        "default_pg",
    ]
    assert [role_of_group(name) for name in names] == ["dp", "dp", "cp", "tp", "other", None]


def test_names_of_sglang_and_newer_megatron():
    expected = {
        "attention_tp:0": "tp",
        "moe_tp": "tp",
        "moe_ep": "ep",
        "moe_dp": "dp",
        "attn_cp": "cp",
        "dcp": "cp",
        "HIERARCHICAL_EXPERT_DATA_PARALLEL_GROUP_L1": "dp",
        "HYBRID_DP_CP_GROUP_4": "cp",
        "mesh_dp:split:0": None,
    }
    assert {name: role_of_group(name) for name in expected} == expected
