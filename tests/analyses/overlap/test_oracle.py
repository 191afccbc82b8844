from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from helpers import ALL_REDUCE, GEMM, analyze, draw, export

from nsys_recipes.bundle import shares


@pytest.mark.parametrize("seed", range(12))
def test_every_figure_of_a_random_rank(seed, tmp_path):
    random = np.random.default_rng(seed)
    labels = {7: "compute", 8: "compute", 20: "tp", 21: "tp", 22: "dp", 23: "pp"}
    kernels = [
        (GEMM if label == "compute" else ALL_REDUCE, int(a), int(b), stream)
        for stream, label in labels.items()
        for a, b in zip(*draw(random, 5))
    ] + [(GEMM, 0, 3, 7), (GEMM, 95, 99, 7)]
    random.shuffle(kernels)
    ranges = [(10, 40), (30, 60)]
    flags = {"tp_streams": [20, 21], "dp_streams": 22, "pp_streams": "0:23", "start": 2, "end": 97}
    result = analyze(
        export("r", kernels), subtimerange="10ns-40ns,30ns-60ns", output="out", **flags
    )

    def running(t, but=None):
        return {labels[k[3]] for i, k in enumerate(kernels) if k[1] <= t < k[2] and i != but}

    for (low, high), row in zip(
        [(2, 97), *ranges], pd.concat([result.ranks, result.subranges]).to_dict("records")
    ):
        expected = Counter()
        for now in map(running, range(low, high)):
            roles, computes = now - {"compute"}, "compute" in now
            expected[
                ["empty", "compute", "communicate", "overlap"][computes + 2 * bool(roles)]
            ] += 1
            for role in roles:
                expected[f"{role}_total"] += 1
                expected[f"{role}_exposed"] += Fraction(not computes, len(roles))
        for name in (
            "compute",
            "communicate",
            "overlap",
            "empty",
            "tp_total",
            "dp_total",
            "pp_total",
        ):
            assert row[f"{name}_ns"] == expected[name]
        for role in ("tp", "dp", "pp"):
            assert abs(row[f"{role}_exposed_ns"] - expected[f"{role}_exposed"]) <= 1
        assert shares.pie(pd.DataFrame([row])).sum(axis=1)[0] == row["window_ns"] == high - low

    singly, by_stream = [], Counter()
    for i, (_, start, end, stream) in enumerate(kernels):
        times = range(max(start, 2), min(end, 97))
        under = [
            sum(bool(running(t, i) - {"compute"}) for t in times),
            sum("compute" in running(t, i) for t in times),
        ]
        if times:
            singly.append(
                (
                    times[0],
                    times[-1] + 1,
                    stream,
                    *(round(100 * ns / len(times), 6) for ns in under),
                )
            )
        for t in times:
            for number in [n for n, (a, b) in enumerate(ranges, 1) if a <= t < b] or [0]:
                by_stream[stream, number] += "compute" not in running(t, i)
    table = pd.read_parquet("out/rank_trace.parquet").query("End > Start").round(6)
    columns = ["Start", "End", "StreamID", "Communication Overlap", "Compute Overlap"]
    assert sorted(table[columns].itertuples(index=False, name=None)) == sorted(singly)
    grouped = pd.read_parquet("out/grouped_stream.parquet")["Exclude Compute Overlap Duration"]
    assert grouped[grouped > 0].to_dict() == +by_stream
