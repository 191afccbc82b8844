"""Metrics, gates and comparisons."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from helpers import COMPARE, DEMO, GEMM, TRACE, analyze, codes, demo_copy, export, summary

from benchmarks.simulate import Job
from benchmarks.synthetic import KERNEL, RUNTIME, write_job
from nsys_recipes import RecipeError, compare
from nsys_recipes.analysis.verdicts.params import read_params

JOB = Job(tp=2, dp=2, layers=2, micro=2, overlap=False)
USER_METRICS = '''
from nsys_recipes import register_metric

@register_metric(unit="ms")
def tp_ms_per_step(result):
    """Exposed TP."""
    return result.steps["tp_exposed_ns"].mean() / 1e6

@register_metric()
def walltime(result):
    return 1 / 0
'''


@pytest.fixture(scope="module")
def doubled(tmp_path_factory):
    tables = (KERNEL, RUNTIME, "NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_MEMCPY", "CUPTI_ACTIVITY_KIND_MEMSET")
    return demo_copy(
        tmp_path_factory.mktemp("doubled"), "".join(f"UPDATE {t} SET start = 2 * start, end = 2 * end;" for t in tables)
    )


def test_built_in_metrics():
    for rank in (0, 1):
        kernels = [
            (n, t + a, t + b, s)
            for t in (0, 10**7)
            for n, a, b, s in [(GEMM, 0, 6 * 10**6, 7), ("ncclX", 4 * 10**6, 10**7, 9)]
        ]
        export(f"in/rank{rank}", kernels, [(f"step {i}", i * 10**7, i * 10**7 + 5 * 10**6) for i in (0, 1)])
    result = analyze("in", tokens_per_step=500, flops_per_step=4e12, peak_tflops=1000, dp_streams=9)
    expected = {"latency": 10, "walltime": 5, "throughput": 50_000, "tflops": 200, "mfu": 20, "compute_share": 40}
    expected |= {"overlap_share": 20, "dp_share": 40, "overlap_efficiency": 100 / 3, "speedup": None, "bubble": None}
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected)
    assert result.summary["metric_reasons"]["speedup"] == "it needs --baseline"


def test_doubled_timestamps_halve_the_speed_and_fail_the_gate(host, doubled):
    flags = ["--input", doubled, "--baseline", DEMO, "--metrics", "latency"]
    done = host(TRACE, *flags, "--output", "out", "--fail-if", "speedup<0.97")
    assert done.status != 0 and "speedup<0.97 holds" in done.err
    assert summary("out")["metrics"] == {"latency": pytest.approx(4104, abs=1), "speedup": 0.5}
    assert host(TRACE, "--input", DEMO, "--baseline", "out", "--fail-if", "speedup<0.97", "speedup!=2").status == 0


def test_a_gate_that_cannot_be_checked_fails(command):
    done = command(TRACE, "--input", export("r", [(GEMM, 0, 9)]), "--fail-if", "latency>5")
    assert done.status == 3 and "cannot be checked: no steps were found" in done.err
    assert "no metric 'latncy'" in command(TRACE, "--input", "r.sqlite", "--fail-if", "latncy>5").err


def test_a_users_metrics(host, demo):
    Path("mine.py").write_text(USER_METRICS)
    done = host(
        TRACE, "--input", DEMO, "--output", "out", "--metrics-file", "mine.py", "--metrics", "tp_ms_per_step,walltime"
    )
    assert summary("out")["metrics"] == {"tp_ms_per_step": demo.steps["tp_exposed_ns"].mean() / 1e6, "walltime": None}
    assert "ZeroDivisionError" in done.out
    listed = host(TRACE, "--list-metrics", "--metrics-file", "mine.py").out
    assert "Exposed TP." in listed and "TFLOP/s" in listed
    assert "tp_ms_per_step" not in host(TRACE, "--list-metrics").out
    Path("mine.py").write_text("\nimport nothing_such")
    assert "mine.py, line 2: ModuleNotFoundError" in host(TRACE, "--input", DEMO, "--metrics-file", "mine.py").err


def test_the_waterfall_names_what_changed(tmp_path):
    jobs = {
        "base": JOB,
        "again": replace(JOB, seed=1),
        "network": replace(JOB, bus_gb_s=25),
        "gpu": replace(JOB, slow_gpu={1: 1.5}),
    }
    for name, job in jobs.items():
        write_job(job, tmp_path / name)
    comparison = compare(*jobs, mode="none")
    runs, parts = (
        comparison.runs.set_index("run"),
        comparison.parts.pivot(index="run", columns="part", values="change_ms"),
    )
    assert parts.sum(axis=1)[runs.index].tolist() == pytest.approx((runs["step_ms"] - runs["step_ms"]["base"]).tolist())
    assert runs["exceeds_noise"].tolist()[1:] == [False, True, True]
    # Sixteen TP all-reduces a step move 4 MiB each, at 25 GB/s instead of 100.
    assert parts.loc["network", "tp transfer"] == pytest.approx(16 * 2**22 * (1 / 25 - 1 / 100) / 1e6, rel=0.01)
    assert "wait" in parts.loc["gpu"].idxmax()
    *steps, last = (bar.y[0] for bar in comparison.figure("waterfall").data)
    assert sum(steps) == pytest.approx(last) == runs["step_ms"]["again"]
    assert comparison.kernels.query("run == 'network'")["name"].iloc[0].startswith("ncclDevKernel_AllReduce")


def test_a_sweep(host, tmp_path):
    for name, job in {"a": JOB, "b": replace(JOB, tp=4, dp=1)}.items():
        write_job(job, tmp_path / name / "run")
    Path("a/run/params.yaml").write_text(
        "model:\n  tensor_parallel_size: 2\nlr: 1e-4\nwandb_api_key: hunter2\ntokens_per_step: 64\n"
    )
    Path("b/run/params.json").write_text('{"model": {"tensor_parallel_size": 8}, "lr": "high", "pp": 2, "dp": 1}')
    done = host(COMPARE, "--input", "a/run", "b/run", "--output", "out", "--csv", "--fail-if", "speedup>50")
    assert done.status == 0
    found = json.loads(text := Path("out/performance.json").read_text())
    assert [run["layout"] for run in found["runs"]] == [{"tp": 2, "dp": 2}, {"tp": 4}] and "hunter2" not in text
    assert [w["message"].partition(". Check")[0] for w in found["warnings"]] == [
        "b/run: model.tensor_parallel_size is 8, but the trace shows 4",
        "b/run: pp is 2, but the trace shows 1",
    ]
    table = pd.read_csv("out/runs.csv")
    assert table["run"].tolist() == ["a/run", "b/run"] and table["throughput"].notna().tolist() == [True, False]


def test_runs_without_steps_compare_windows():
    comparison = compare(export("a", [(GEMM, 0, 10**6)]), export("b", [(GEMM, 0, 3 * 10**6)]))
    assert comparison.runs["change_ms"][1] == 2 and "no-steps" in codes(comparison)
    assert comparison.kernels[["name", "change_ms"]].to_numpy().tolist() == [[GEMM, 2]]
    with pytest.raises(RecipeError, match="two runs"):
        compare("a.sqlite")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_params_as_editors_save_them(encoding, tmp_path):
    Path("params.yaml").write_bytes('tp: "2"\r\nnote:\r\n\tby: José\r\n'.encode(encoding))
    assert read_params(tmp_path) == {"tp": 2, "note.by": "José"}


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 30))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("tp: [2", "line 1"), ("- 2", "names to values"), ("a: " + "[" * 5000, "nested deeper"), (BOMB, "10,000 values")]
    + [("a: &a [*a]", "nested deeper"), ("#" * 2**21, "larger"), ("a: !!python/name:os.getpid", "constructor")],
    ids=range(7),
)
def test_bad_params(text, cause, tmp_path):
    Path("params.yaml").write_text(text)
    with pytest.raises(RecipeError, match=f"params.yaml: .*{cause}"):
        read_params(tmp_path)
