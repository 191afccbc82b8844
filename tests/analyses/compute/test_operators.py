import pytest
from helpers import analyze, export

from benchmarks.synthetic import RUNTIME

NVJET = "nvjet_tst_128x256"
MM = "aten::mm, op_id = 1, sizes = [[1000, 1000], [1000, 1000]]"


def gpu(name, multiprocessors):
    columns = {"id": [0], "name": name, "smCount": multiprocessors, "totalMemory": 10**9}
    return {"TARGET_INFO_GPU": columns}


@pytest.mark.parametrize(
    ("name", "multiprocessors", "peak"),
    [
        ("NVIDIA H200", 132, 989.4),
        ("NVIDIA H200", 33, 989.4 / 4),
        ("NVIDIA H100 PCIe", 114, 756),
        ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", 14, 312 * 14 / 108),
        ("NVIDIA GH200 480GB", 132, None),
    ],
)
def test_the_peak_is_that_of_the_multiprocessors_at_hand(name, multiprocessors, peak):
    result = analyze(export("r", [(NVJET, 0, 20_000)], [(MM, 0, 5)], **gpu(name, multiprocessors)))
    assert result.metrics["tflops"] == pytest.approx(100)
    assert result.metrics["mfu"] == (peak and pytest.approx(100 * 100 / peak))
    assert result.operators["bandwidth_share"].notna()[0] == (multiprocessors > 100 and bool(peak))


def test_a_call_that_the_window_cuts_keeps_its_rate():
    row = analyze(export("r", [(NVJET, 0, 20_000)], [(MM, 0, 5)]), end=5000).operators.iloc[0]
    assert (row["count"], row["duration_ns"], row["flops"], row["tflops"]) == (1, 5000, 5e8, 100)


def test_a_call_that_lost_a_kernel_has_no_rate():
    launches = {"start": [0, 2], "correlationId": [1, 2], "globalTid": 2**24 + 1, "nameId": 1}
    result = analyze(export("r", [(NVJET, 0, 10)], [(MM, 0, 5)], **{RUNTIME: launches}))
    assert result.operators["tflops"].isna().all() and result.metrics["tflops"] is None


def test_with_little_of_the_work_counted_there_is_no_rate():
    result = analyze(export("r", [(NVJET, 0, 10), (NVJET, 10, 100)], [(MM, 0, 5)]))
    assert result.metrics["flops_coverage"] == pytest.approx(10)
    assert "only 10%" in result.summary["metric_reasons"]["mfu"]


def test_what_is_lacking_is_said_once(command):
    path = export("r", [(NVJET, 0, 10)], [("aten::mm, op_id = 1", 0, 5)])
    shown = command("compute_comm_trace", "--input", path, "--output", "out", "--verbose").out
    with open("out/report.html") as file:
        for text in (shown, file.read()):
            assert text.count("autograd-shapes-nvtx") == text.count("--cuda-memory-usage") == 1
