import gzip
import json
from pathlib import Path

import pytest
from helpers import GEMM, ONE, SAMPLE, TRACE, analyze, codes, export, messages, sql
from kineto import Program

from nsys_recipes import RecipeError
from nsys_recipes.trace.inputs.discover import discover

BROKEN = {
    "empty": (b"", "is empty"),
    "white space": (b" \r\n", "only white space"),
    "zeros": (bytes(5000), "only zero bytes"),
    "a mark of its encoding": ("".encode("utf-8-sig"), "cut short"),
    "cut in its header": (b'{\n "schemaVersion": 1,\n "dev', "cut short"),
    "cut, then zeros": (b'{"schemaVersion": 1,' + bytes(5000), "cut short"),
    "compressed nothing": (gzip.compress(b""), "cut short"),
    "cut in gzip's header": (gzip.compress(b"{}")[:6], "cut short"),
}


def good(path, rank=0):
    program = Program(rank, world=2)
    program.kernel(GEMM)
    return program.save(path)


def found(*given):
    return [str(each.forms[0].relative_to(Path.cwd())) for each in discover(given)[0]]


@pytest.mark.parametrize("ending", [".json", ".json.gz"])
@pytest.mark.parametrize("kind", BROKEN)
def test_a_ranks_broken_trace_is_named(kind, ending):
    content, cause = BROKEN[kind]
    good("in/rank0.json")
    Path(f"in/rank1{ending}").write_bytes(content)
    with pytest.raises(RecipeError, match=rf"--strict: .*rank1{ending}: .*{cause}"):
        analyze("in", strict=True)


def test_without_strict_it_is_a_warning(command):
    good("in/rank0.json")
    Path("in/rank1.json").touch()
    assert "rank1.json: it is empty" in messages(analyze("in"), "unreadable-report")[0]
    assert command(TRACE, "--input", "in", "--strict").status == 1


@pytest.mark.parametrize("ending", [".sqlite", ".sqlite3", ".db"])
@pytest.mark.parametrize("kind", ["empty", "zeros", "cut", "no table yet"])
def test_a_ranks_broken_export_is_named(kind, ending):
    export("in/gpu0", ONE).rename(f"in/gpu0{ending}")
    whole = (SAMPLE / "rank1.sqlite").read_bytes()
    path = Path(f"in/gpu1{ending}")
    path.write_bytes({"zeros": bytes(len(whole)), "cut": whole[:50_000]}.get(kind, b""))
    if kind == "no table yet":
        sql(path, "PRAGMA user_version = 1")
    with pytest.raises(RecipeError, match=rf"--strict: .*gpu1{ending}: it "):
        analyze("in", strict=True)


@pytest.mark.parametrize(
    ("whole", "empty"),
    [
        ("in/a.json", "in/b.json"),
        ("in/node-ab_4711.json", "in/node-cd_815.json"),
        ("in/a/out.json", "in/b/out.json"),
        ("in/a/rank0.json", "in/rank1.json"),
        ("in/a.json", "in/profile.json"),
    ],
)
def test_it_is_known_by_its_name(whole, empty):
    for path in (whole, empty):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
    good(whole)
    Path(empty).touch()
    for given in (["in"], ["in/**/*.json"], ["in:2"], map(str, Path("in").iterdir())):
        assert sorted(found(*given)) == sorted([whole, empty])
    assert len(found("in:1")) == 1


def test_a_trace_that_never_got_its_name():
    good("in/rank0.pt.trace.json")
    for rank in (0, 1):
        Path(f"in/rank{rank}.pt.trace.json.tmp").write_text('{"traceEvents": [')
    (message,) = messages(analyze("in"), "unreadable-report")
    assert "rank1.pt.trace.json.tmp: it is an unfinished trace" in message


def test_other_files_are_passed_over_quietly():
    good("in/rank0.json")
    others = {
        "config.json": '{"lr": 3}',
        "results.json": "",
        "args.json": '{"cut',
        "rank1.json": "{}",
        "loss_rank0.json": '{"loss": 2}\n{"loss": 1}\n{"lo',
        "timeline_rank0.json": '[{"name": "a", "ph": "B", "ts": 1},',
        ".rank1.json": "",
        "mlflow.db": "",
    }
    for name, content in others.items():
        Path("in", name).write_text(content)
    sql("in/rank0_losses.db", "CREATE TABLE losses (step)")
    assert codes(analyze("in", strict=True)) == codes(analyze("in/rank0.json"))


def test_a_folder_with_nothing_but_broken_traces():
    Path("in").mkdir()
    Path("in/rank0.json").touch()
    for given in ("in", "in/*", "i?"):
        with pytest.raises(RecipeError, match=r"rank0\.json: it is empty"):
            analyze(given)


def event(category, name, **more):
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": 5, "dur": 2} | more


WITHOUT_KERNELS = {
    "of the CPU only.*ProfilerActivity.CUDA": {"traceEvents": [event("cpu_op", "aten::mm")]},
    "calls to CUDA, but no": {"traceEvents": [event("cuda_runtime", "cudaLaunchKernel")]},
    "Chrome trace with no CUDA kernels.*viztracer.*Record with": {
        "traceEvents": [event("toplevel", "RunTask"), event("v8", "GC", args="__stripped__")]
    },
    "Chrome trace, but only a list.*Record with": [event("task", "main")],
}


@pytest.mark.parametrize("name", ["in/out.json", "in/out.json.gz"])
@pytest.mark.parametrize("words", WITHOUT_KERNELS)
def test_a_chrome_trace_without_kernels_is_told_what_it_is(words, name):
    content = json.dumps(WITHOUT_KERNELS[words]).encode()
    Path("in").mkdir()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    for given in (name, "in", "in/*"):
        with pytest.raises(RecipeError, match=f"out.json.*: it is .*{words}") as error:
            analyze(given)
        assert "Unpack" not in str(error.value) and "Check the path" not in str(error.value)


def test_compressed_json_is_no_archive():
    Path("in").mkdir()
    Path("in/data.json.gz").write_bytes(gzip.compress(b"{}"))
    with pytest.raises(RecipeError, match="Check the path"):
        analyze("in")


def test_a_later_recording_below_the_reports_is_named():
    export("job/rank0", ONE)
    export("job/run-2/rank0", ONE)
    (message,) = messages(analyze("job"), "several-captures")
    assert "run-2" in message and not messages(analyze("job/run-2"), "several-captures")
