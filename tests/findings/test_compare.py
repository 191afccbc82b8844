import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from helpers import COMPARE, GEMM, MS, codes, export, stepped

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes import RecipeError, compare
from nsys_recipes.views import sheets

JOB = Job(tp=2, dp=2, layers=2, micro=2, overlap=False)


@pytest.mark.slow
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
    assert parts.sum(axis=1)[runs.index].tolist() == pytest.approx(
        (runs["step_ms"] - runs["step_ms"]["base"]).tolist()
    )
    assert runs["exceeds_noise"].tolist()[1:] == [False, True, True]
    # Sixteen TP all-reduces a step move 4 MiB each, at 25 GB/s instead of 100.
    assert parts.loc["network", "tp transfer"] == pytest.approx(
        16 * 2**22 * (1 / 25 - 1 / 100) / 1e6, rel=0.01
    )
    assert "wait" in parts.loc["gpu"].idxmax()
    *steps, last = (bar.y[0] for bar in comparison.figure("waterfall").data)
    assert sum(steps) == pytest.approx(last) == runs["step_ms"]["again"]
    assert (
        comparison.kernels.query("run == 'network'")["name"]
        .iloc[0]
        .startswith("ncclDevKernel_AllReduce")
    )


def test_a_sweep(host, tmp_path):
    for name, job in {"a": JOB, "b": replace(JOB, tp=4, dp=1)}.items():
        write_job(job, tmp_path / name / "run")
    Path("a/run/params.yaml").write_text(
        "model:\n  tensor_parallel_size: 2\nlr: 1e-4\nwandb_api_key: hunter2\ntokens_per_step: 64\n"
    )
    Path("b/run/params.json").write_text(
        '{"model": {"tensor_parallel_size": 8}, "lr": "high", "pp": 2, "dp": 1}'
    )
    done = host(
        COMPARE, "--input", "a/run", "b/run", "--output", "out", "--csv", "--fail-if", "speedup>50"
    )
    assert done.status == 0
    found = json.loads(text := Path("out/performance.json").read_text())
    assert [run["layout"] for run in found["runs"]] == [
        {"tp": 2, "dp": 2},
        {"tp": 4},
    ] and "hunter2" not in text
    assert [w["message"].partition(". Check")[0] for w in found["warnings"]] == [
        "b/run: model.tensor_parallel_size is 8, but the trace shows 4",
        "b/run: pp is 2, but the trace shows 1",
    ]
    table = pd.read_csv("out/runs.csv")
    assert table["run"].tolist() == ["a/run", "b/run"] and table["throughput"].notna().tolist() == [
        True,
        False,
    ]


def test_runs_without_steps_compare_windows():
    comparison = compare(export("a", [(GEMM, 0, 10**6)]), export("b", [(GEMM, 0, 3 * 10**6)]))
    assert comparison.runs["change_ms"][1] == 2 and "no-steps" in codes(comparison)
    assert comparison.kernels[["name", "change_ms"]].to_numpy().tolist() == [[GEMM, 2]]
    with pytest.raises(RecipeError, match="two runs"):
        compare("a.sqlite")


@pytest.mark.parametrize(
    ("first", "second", "noise_ms", "exceeds"),
    [
        # Each variance is 1, so the difference has the error sqrt(2/3), with 4 degrees of freedom.
        ([9, 10, 11], [12, 13, 14], 2.78 * (2 / 3) ** 0.5, True),
        ([9, 10, 11], [11, 12, 13], 2.78 * (2 / 3) ** 0.5, False),
        ([9, 10, 11], [6, 7, 8], 2.78 * (2 / 3) ** 0.5, True),
        ([9, 11], [20, 20], 12.71, False),
        ([9, 11] * 8, [10, 10], 2.13 * (1 / 15) ** 0.5, False),
    ],
)
def test_the_noise_is_welchs_margin(first, second, noise_ms, exceeds):
    runs = [
        stepped(name, [ms * MS for ms in steps]) for name, steps in (("a", first), ("b", second))
    ]
    _, entry = compare(runs, mode="none").summary["runs"]
    assert (entry["noise_ms"], entry["exceeds_noise"]) == (pytest.approx(noise_ms), exceeds)


def test_runs_whose_kernels_take_no_time():
    comparison = compare(export("a", [(GEMM, 5, 5)]), export("b", [(GEMM, 7, 7)]))
    assert comparison.parts[["part", "ms"]].to_numpy().tolist() == [["compute", 0]] * 2


@pytest.mark.slow
def test_layouts_and_parameters_in_the_views(tmp_path):
    for number, job in enumerate([Job(pp=2, dp=2, layers=1), Job(tp=2, dp=2, layers=1)]):
        write_job(job, tmp_path / f"run{number}")
        params = {f"p{place}": place * number for place in range(1, 11)}
        params |= {"lr": 0.01**number, "flops_per_step": 1e12, "peak_tflops": 900}
        Path(f"run{number}/params.json").write_text(json.dumps(params))
    comparison = compare("run0", "run1", mode="none")
    sizes = comparison.runs[["layout.pp", "layout.tp", "layout.dp"]]
    assert sizes.to_numpy().tolist() == [[2, 1, 2], [1, 2, 2]]

    figure = comparison.figure("against_parameters")
    assert (figure.layout.xaxis.type, figure.layout.xaxis.title.text) == ("linear", "p1")
    axes = {each.label: each.args[1]["xaxis"] for each in figure.layout.updatemenus[0].buttons}
    assert list(axes) == [*(f"p{place}" for place in range(1, 11)), "lr", "PP size", "TP size"]
    assert axes["lr"]["type"] == "log" and figure.data[-4].x == (0, 10)
    assert ["p10", "0", "10"] in sheets.parameters(comparison).rows
    runs = sheets.runs(comparison)
    assert "mfu %" in runs.head and "Not in this table: p5" in runs.remark
    assert "to run1" in comparison.figure("waterfall").layout.title.text

    by_file = compare(*(next(Path(run).glob("rank0*")) for run in ("run0", "run1")), mode="none")
    assert by_file.runs["params.p3"].tolist() == [0, 3]
    assert compare("run0:2", "run1:2", mode="none").runs["params.p3"].tolist() == [0, 3]


def test_a_changed_kernel_opens_into_its_full_name_in_each_run():
    names = {
        "before": "void fused_kernel<float>(float*)",
        "after": "void fused_kernel<half>(half*)",
    }
    for (run, name), end_ms in zip(names.items(), (10, 20)):
        export(run, [(name, 0, end_ms * MS)])
    comparison = compare("before.sqlite", "after.sqlite", mode="none")
    full_names = [name for row in sheets.kernel_changes(comparison).rows for name in row[0].full]
    assert sorted(full_names) == sorted(names.values())
