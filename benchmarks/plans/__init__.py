"""Pipelines that are run on a GPU under several plans: a layout, a schedule and recomputation.

    python -m benchmarks.plans.record OUT a            # one family
    python -m benchmarks.plans.record OUT developed    # a whole set
    python -m benchmarks.plans.score OUT/developed     # predict their reruns

`catalog` lists the families, `record` runs them, and `worker` is one rank of one job. The jobs are
in `megatron_training` and `titan_training`. They need PyTorch 2.11, and megatron-core 0.16 or
torchtitan 0.2. Weights and data are random.
"""
