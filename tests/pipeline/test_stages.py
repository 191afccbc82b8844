"""A run repeats only the stages that its flags change, and gives what a first run would."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import SAMPLE, TRACE, analyze, assert_same, codes, sample_copy, sql

from benchmarks.synthetic import KERNEL
from nsys_recipes import RecipeError
from nsys_recipes.label import labelling, saving
from nsys_recipes.pipeline import analysis

pytestmark = pytest.mark.usefixtures("reusing")

BOTH = ["label_job", "analyse"]


@pytest.fixture
def stages_of(monkeypatch):
    """Analyses reports with one cache, and gives the result and the stages that ran."""
    ran = []
    for module, name in zip((labelling, analysis), BOTH):
        stage = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *given, stage=stage: ran.append(stage.__name__) or stage(*given)
        )

    def run(path, **options):
        ran.clear()
        return analyze(path, export_dir="cache", **options), list(ran)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"subtimerange": "1-2,1.5-3"}, []),
        ({"what_if": "tp=0.5", "metrics": "throughput", "tokens_per_step": 8}, []),
        ({"start": "2s"}, ["analyse"]),
        ({"warmup": 1, "disable_alignment": True}, ["analyse"]),
        ({"peak_tflops": 100}, ["analyse"]),
        ({"output": "out"}, ["analyse"]),
        ({"other_streams": 7}, BOTH),
        ({"name": "vectorized_layer_norm"}, BOTH),
        ({"comm_pattern": "layer_norm"}, BOTH),
        ({"layout": "tp=2,pp=2"}, BOTH),
    ],
    ids=str,
)
def test_what_a_flag_repeats(options, expected, stages_of):
    assert stages_of(SAMPLE)[1] == BOTH
    repeated, ran = stages_of(SAMPLE, **options)
    assert ran == expected
    assert_same(repeated, analyze(SAMPLE, export_dir="empty", **options | {"output": None}))


def test_other_reports_are_another_job(stages_of):
    folder = sample_copy("in", ranks=[4, 5])
    before, _ = stages_of(folder)
    sql(folder / "rank4.sqlite", f"DELETE FROM {KERNEL} WHERE rowid = 100")
    after, ran = stages_of(folder)
    assert ran == BOTH and len(after.events(4)) == len(before.events(4)) - 1
    assert stages_of(sample_copy("in", ranks=[6]))[1] == BOTH


def test_a_job_with_an_unreadable_report_is_not_reused(stages_of):
    (sample_copy("in", ranks=[4]) / "rank5.sqlite").write_text("not yet")
    for _ in range(2):
        result, ran = stages_of("in")
        assert ran == BOTH and "unreadable-report" in codes(result)


@pytest.mark.parametrize(
    ("damaged", "expected"),
    [
        ("analysis-*/steps.parquet", ["analyse"]),
        ("analysis-*/events.parquet/*4.parquet", ["analyse"]),
        ("labels-*/labels.pickle", BOTH),
        ("labels-*/*.arrows", BOTH),
    ],
)
def test_a_damaged_stage_is_made_again(damaged, expected, stages_of):
    folder = sample_copy("in", ranks=[4, 5])
    stages_of(folder)
    (file,) = Path("cache").glob(damaged)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)

    options = {"warmup": 1} if expected == BOTH else {}
    result, ran = stages_of(folder, **options)
    assert ran == expected
    assert_same(result, analyze(folder, export_dir="empty", **options))


def test_a_cache_can_be_moved(stages_of):
    analyze(SAMPLE, export_dir="first")
    os.rename("first", "cache")
    assert stages_of(SAMPLE, warmup=1)[1] == ["analyse"]


@pytest.mark.slow
def test_a_repeat_imports_nothing_that_labels_a_job():
    words = [sys.executable, "-X", "importtime", "-m", "nsys_recipes", TRACE, "--input", SAMPLE]
    first, repeat = (
        subprocess.run([*words, *flags], capture_output=True, text=True, check=True).stderr
        for flags in ([], ["--subtimerange", "1-2"])
    )
    for module in ("label.groups", "label.matching", "findings.causes", "replay.building"):
        assert module in first and module not in repeat


@pytest.mark.slow
def test_a_question_to_a_bundle_imports_no_reader():
    analyze(SAMPLE, output="bundle")
    words = [sys.executable, "-X", "importtime", "-m", "nsys_recipes", TRACE, "--input", "bundle"]
    done = subprocess.run([*words, "--what-if", "dp=0.5", "--json"], capture_output=True, text=True)
    assert done.returncode == 0
    assert "replay.stored" in done.stderr and "trace.registry" not in done.stderr


class Mkdir:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_saved_labels_run_no_code(tmp_path):
    Path("labels.pickle").write_bytes(pickle.dumps(Mkdir()))
    with pytest.raises(pickle.UnpicklingError, match="mkdir is not plain data"):
        saving.load_labels(tmp_path)
    assert not Path("made").exists()


def test_labels_do_not_lead_through_a_link_that_is_gone(stages_of):
    Path("latest").symlink_to(sample_copy("monday", ranks=[0, 1]))
    stages_of("latest")
    Path("latest").unlink()
    result, _ = stages_of("monday", warmup=1)
    assert result.ranks["rank"].tolist() == [0, 1]


def test_events_whose_cache_is_gone_are_an_error(stages_of):
    result, _ = stages_of(SAMPLE / "rank0.sqlite")
    shutil.rmtree("cache")
    with pytest.raises(RecipeError, match="events.parquet.* is missing .* run the recipe again"):
        result.events(0)
