import compileall
import contextlib
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import COMPARE, NSYS, PACE, SAMPLE, TRACE, Done

from nsys_recipes import analyze, cli
from nsys_recipes.install import payload
from nsys_recipes.pipeline import from_reports, stages


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """NSYS_RECIPES_TEST_REQUIRE names what must not be a reason to skip, such as nsys."""
    report = yield
    required = os.environ.get("NSYS_RECIPES_TEST_REQUIRE", "").split()
    if report.skipped and any(f"needs {name}" in str(report.longrepr) for name in required):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("XDG_DATA_HOME", str(home / "data"))
        patch.setenv("NSYS_RECIPE_PATH", str(home / "recipes"))
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        patch.setenv("COLUMNS", "120")
        payload.sync(home / "recipes", payload.payload(), dry_run=False)
        compileall.compile_dir(home / "recipes", quiet=1)  # as the installer does
        yield


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def every_run_does_its_work(environment):
    """Tests hold runs against each other, which would prove nothing if one reused the other's work.

    So in this process, only the reports come from the cache, unless a test is `reusing`.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(from_reports, "code_digest", lambda: os.urandom(8).hex())
        yield


@pytest.fixture(autouse=True)
def nothing_of_earlier_tests(environment):
    """The same for the commands that a test starts, as far as earlier tests go."""
    for kind in ("labels", "analysis"):
        for entry in Path(os.environ["XDG_CACHE_HOME"]).glob(f"*/{kind}-*"):
            shutil.rmtree(entry)


@pytest.fixture
def reusing(monkeypatch):
    monkeypatch.setattr(from_reports, "code_digest", stages.code_digest)


@pytest.fixture(scope="session")
def newest_nsys():
    if not NSYS or max(NSYS) < "2025.3":
        pytest.skip("needs nsys 2025.3 or newer")
    return NSYS[max(NSYS)]


@pytest.fixture(scope="session")
def old_nsys():
    if not NSYS or min(NSYS) >= "2025":
        pytest.skip("needs nsys 2024")
    return NSYS[min(NSYS)]


@pytest.fixture(params=list(NSYS) or [None])
def any_nsys(request):
    if request.param is None:
        pytest.skip("needs nsys")
    return NSYS[request.param]


@pytest.fixture
def installation(any_nsys, tmp_path, monkeypatch):
    """A private copy of a real nsys, where NVIDIA's package would put it."""
    home = tmp_path / "opt/nvidia/nsight-systems/2024.3.1"

    def link(source, target):
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    shutil.copytree(any_nsys.parent.parent, home, symlinks=True, copy_function=link)
    monkeypatch.setenv("NSYS_RECIPES_SYSROOT", str(tmp_path))
    monkeypatch.delenv("NSYS_RECIPE_PATH")
    yield home / any_nsys.parent.name
    shutil.rmtree(home)


@pytest.fixture(params=["standalone", "nsys"])
def launcher(request):
    """The words before a recipe's name, for each host."""
    if request.param == "nsys":
        return [str(request.getfixturevalue("newest_nsys")), "recipe"]
    return [sys.executable, "-m", "nsys_recipes"]


@pytest.fixture(scope="session")
def command():
    """Runs the standalone command in this process, and without --workers starts no workers.

    The tests already use every core. Commands that they start as processes do use a pool.
    """

    def run(*words):
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.MonkeyPatch.context() as patch,
        ):
            patch.setenv("NSYS_CONCURRENT_MAX_WORKERS", "1")
            try:
                status = cli.main([str(word) for word in words])
            except SystemExit as exit:
                status = exit.code
        return Done(status, out.getvalue(), err.getvalue())

    return run


@pytest.fixture
def host(launcher, command):
    """Runs a recipe under each host in turn."""

    def run(*words):
        done = subprocess.run([*launcher, *map(str, words)], capture_output=True, text=True)
        assert "Traceback" not in done.stderr + done.stdout, done.stderr
        return Done(done.returncode, done.stdout, done.stderr)

    return run if launcher[-1] == "recipe" else command


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    return analyze(SAMPLE, export_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def bundles(tmp_path_factory, command):
    folder = tmp_path_factory.mktemp("bundles")
    for recipe in (TRACE, PACE):
        flags = ["--subtimerange", "1-2.5,2-4", "--csv", "--divisor", "4"]
        assert command(recipe, "--input", SAMPLE, "--output", folder / recipe, *flags).status == 0
    assert (
        command(
            COMPARE,
            "--input",
            folder / TRACE,
            SAMPLE / "rank0.sqlite",
            "--output",
            folder / COMPARE,
        ).status
        == 0
    )
    return folder
