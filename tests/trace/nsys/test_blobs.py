"""Payloads that are decoded from their bytes must read as those that nsys writes as JSON."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import NEW_REPORT, OLD_REPORT, nsys_export, shared

from nsys_recipes.trace.model import Columns
from nsys_recipes.trace.nsys.export import blobs
from nsys_recipes.trace.nsys.export.exporter import Exporter
from nsys_recipes.trace.nsys.traces import read_export

PARQUET = ("--type=parquetdir",)


def contents(export):
    return [
        {name: each.columns() if isinstance(each, Columns) else each for name, each in fields}
        for fields in (vars(trace).items() for trace in read_export(export))
    ]


@pytest.mark.parametrize(
    ("report", "is_plain"),
    [
        (OLD_REPORT, True),
        (NEW_REPORT, True),
        ("frameworks/megatron_tp2_ep4/rank0.nsys-rep", True),
        ("recorded/ddp4_one_report/profile_node0.nsys-rep", True),
        ("frameworks/jax_tp2_dp2/rank0.nsys-rep", False),
        ("frameworks/titan_pp2_dp2_t_nccl/rank0.nsys-rep", False),
    ],
)
def test_the_trace_is_that_of_an_export_with_json(report, is_plain, newest_nsys, tmp_path):
    report = report if isinstance(report, Path) else shared(report)
    nsys_export(newest_nsys, report, "theirs", *PARQUET, "--include-json=true")
    (tmp_path / "ours").mkdir()
    with Exporter.first_of([newest_nsys]).export(report, tmp_path / "ours") as export:
        assert export.with_suffix(".nvtx").exists() != is_plain
        ours = contents(export)
    assert (ours[0]["calls"]["size"] > 0).any()
    np.testing.assert_equal(ours, contents(Path("theirs")))


@pytest.mark.parametrize(
    "change",
    [
        lambda blob: blob + blob,
        lambda blob: blob[:20],
        lambda blob: blob[:8] + bytes(8) + blob[16:],
        lambda blob: blob[:24] + bytes(8) + blob[32:],
    ],
)
def test_another_layout_is_left_to_nsys(change, newest_nsys):
    nsys_export(newest_nsys, NEW_REPORT, "export", *PARQUET, "--include-blobs=true")
    path = Path("export/NVTX_EVENTS.parquet")
    table = pq.read_table(path)
    changed = [blob and change(blob) for blob in table["binaryData"].cast(pa.binary()).to_pylist()]
    pq.write_table(table.drop_columns("binaryData").append_column("binaryData", [changed]), path)
    before = path.read_bytes()
    assert not blobs.add_json(path.parent) and path.read_bytes() == before
