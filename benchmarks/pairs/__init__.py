"""Training jobs that are run twice on a GPU, without a fix and with it, to learn what it gains.

    python -m benchmarks.pairs.record OUT attention-llama    # one pair
    python -m benchmarks.pairs.record OUT developed          # a whole set
    python -m benchmarks.pairs.score OUT/developed           # predicted against real gains

`catalog` lists the pairs, `record` runs them, and `worker` is one rank of one run. The jobs are in
`training` and `megatron_training`. They need PyTorch, transformers and timm, and some need
megatron-core 0.16 or mpi4py with MPICH. Weights and data are random.
"""
