"""What the timeline says of a kernel, held against the table `events`."""

import gzip
import json

import pandas as pd
import pytest
from helpers import DATA, GEMM, MS, TRACE, analyze, export
from timeline_driver import Timeline

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes.views.files import page as page_file
from nsys_recipes.views.timeline import choice

pytestmark = [pytest.mark.slow, pytest.mark.without_figures]


def events(bundle, query):
    found = pd.read_parquet(f"{bundle}/events.parquet").query(query).sort_values("start_ns")
    return found.assign(duration=found["end_ns"] - found["start_ns"])


def test_a_tip_has_the_phase_and_the_pipeline_stage(bundles, visit):
    timeline = Timeline(visit(bundles / TRACE))
    for rank, stage in [(2, "0"), (6, "1")]:
        own = events(bundles / TRACE, f"rank == {rank} and step == 2")
        for phase in ("forward", "backward", "optimizer"):
            kernel = (
                own[(own["phase"] == phase) & (own["role"] != "pp")].nlargest(1, "duration").iloc[0]
            )
            facts = timeline.hover_over(kernel)
            assert (facts["Phase"], facts["Pipeline stage"]) == (phase, stage)
    assert "Phase" not in timeline.hover_over(own.query("role == 'pp'").iloc[0])
    copy = timeline.hover_over(own.query("kind == 'copy'").nlargest(1, "duration").iloc[0])
    assert "Phase" not in copy and copy["Pipeline stage"] == "1"


def test_a_tip_says_whether_a_kernel_sends_or_receives(bundles, visit):
    """Under 1F1B, a stage of two does both at once, except at the start and the end of a step."""
    timeline = Timeline(visit(bundles / TRACE))
    expected = {
        1: ["sends to rank 5", "sends and receives", "receives from rank 5"],
        5: ["receives from rank 1", "sends and receives", "sends to rank 1"],
    }
    for rank, directions in expected.items():
        kernels = events(bundles / TRACE, f"rank == {rank} and step == 2 and role == 'pp'")
        tips = [timeline.hover_over(kernels.iloc[place]) for place in (0, 2, -1)]
        assert [facts["Direction"] for facts in tips] == directions
    collective = events(bundles / TRACE, "rank == 1 and step == 2 and role == 'tp'").iloc[0]
    assert "Direction" not in timeline.hover_over(collective)


def test_pytorch_traces_tell_the_direction_too(visit):
    analyze(DATA / "pytorch", output="out")
    first = events("out", "rank == 4 and short_name.str.contains('SendRecv', na=False)").iloc[0]
    assert Timeline(visit("out")).hover_over(first)["Direction"].startswith("receives")


def test_without_the_calls_no_direction_is_guessed(visit, tmp_path):
    write_job(Job(pp=2, layers=1, steps=3), tmp_path / "in", nvtx=False)
    analyze("in", output="out")
    kernel = events("out", "rank == 0 and short_name.str.contains('SendRecv', na=False)").iloc[0]
    facts = Timeline(visit("out")).hover_over(kernel)
    assert "SendRecv" in facts["title"] and "Direction" not in facts


def test_a_job_without_a_pipeline_has_no_stage_and_an_unknown_phase_no_line(visit):
    analyze(export("r", [("mystery", 0, MS), ("mystery", 2 * MS, 3 * MS)]), output="out")
    kernel = events("out", "rank == 0").iloc[0]
    facts = Timeline(visit("out")).hover_over(kernel)
    assert kernel["phase"] == "unknown" and facts["title"] == "mystery"
    assert not {"Phase", "Pipeline stage"} & facts.keys()


def test_a_bundle_without_phases_and_directions_still_has_tips(visit, tmp_path, monkeypatch):
    def as_stored_earlier(detail):
        line, _, planes = gzip.decompress(detail).partition(b"\n")
        header = json.loads(line)
        del header["phases"], header["directions"]
        for column in header["columns"]:
            column["name"] = {"phase": "x", "direction": "y"}.get(column["name"], column["name"])
        return page_file.packed(header, planes)

    details = page_file.details
    monkeypatch.setattr(
        page_file,
        "details",
        lambda run: {rank: as_stored_earlier(each) for rank, each in details(run).items()},
    )
    write_job(Job(pp=2, layers=1, steps=3), tmp_path / "in")
    analyze("in", output="out")
    facts = Timeline(visit("out")).hover_over(events("out", "role == 'pp'").iloc[0])
    assert facts["Operation"] == "PP send_recv" and not {"Phase", "Direction"} & facts.keys()


@pytest.mark.parametrize(("arguments", "is_whole"), [(3_000, True), (8_000, False)])
def test_the_selection_has_the_full_name_or_says_what_it_lacks(
    arguments, is_whole, visit, monkeypatch
):
    """The budget is cut to the least that a rank gets, as in a large job."""
    monkeypatch.setattr(choice, "_MOST_EVENTS", 1)
    types = ", ".join(f"Type{number}" for number in range(arguments))
    name = f"void fused<{types}, Tag<b>>(float*)"
    analyze(export("r", [(name, 0, MS), (GEMM, 2 * MS, 3 * MS)]), output="out")
    timeline = Timeline(visit("out"))
    timeline.go(0, 0, MS)
    timeline.page.mouse.click(*timeline.point(0, MS / 2, 0.3))
    shown = timeline.root.locator(".selection dt:text('Full name') + dd").text_content()
    kept, _, remark = shown.partition("…")
    assert name.startswith(kept) and (kept == name) == is_whole
    assert remark == ("" if is_whole else f" and {len(name) - len(kept):,} more characters")
