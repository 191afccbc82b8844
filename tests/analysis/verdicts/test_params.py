from pathlib import Path

import pytest
from helpers import analyze

from benchmarks.simulate import Job
from benchmarks.synthetic import write_job
from nsys_recipes import RecipeError
from nsys_recipes.analysis.verdicts.params import disagreements, read_params

BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 30))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_params_as_editors_save_them(encoding, tmp_path):
    Path("params.yaml").write_bytes('tp: "2"\r\nnote:\r\n\tby: José\r\n'.encode(encoding))
    assert read_params(tmp_path) == {"tp": 2, "note.by": "José"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tp: [2", "line 1"),
        ("- 2", "names to values"),
        ("a: " + "[" * 5000, "nested deeper"),
        (BOMB, "10,000 values"),
    ]
    + [
        ("a: &a [*a]", "nested deeper"),
        ("#" * 2**21, "larger"),
        ("a: !!python/name:os.getpid", "constructor"),
    ],
    ids=range(7),
)
def test_bad_params(text, cause, tmp_path):
    Path("params.yaml").write_text(text)
    with pytest.raises(RecipeError, match=f"params.yaml: .*{cause}"):
        read_params(tmp_path)


def test_dp_may_be_declared_with_or_without_cp(tmp_path):
    write_job(Job(cp=2, dp=2, layers=2, steps=2), tmp_path)
    params = {"a.dp": 2, "b.dp": 4, "c.dp": 3}
    assert list(disagreements(params, analyze(tmp_path))) == ["c.dp is 3, but the trace shows 4"]
