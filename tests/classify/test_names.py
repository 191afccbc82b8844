from nsys_recipes.classify.names import role_of_group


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
