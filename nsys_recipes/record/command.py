"""The command `record`. The job comes first: whatever fails here, it runs."""

import os
import shutil
import signal
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from ..common.machine import expand_user
from ..label.kernels.framework_names import AXIS_NAMES
from .checks import check
from .choice import choose_profiler
from .ending import conclude
from .flags import Flags, parse_flags
from .in_job import startup
from .in_job.safety import say, trying_to
from .in_job.settings import NSYS, PYTORCH, Settings
from .job import Job, NotStarted, end_as
from .node import Node
from .nsys_session import NsysSession

_CHECK_FAILED = 1
_NOT_FOUND = 127  # as in a shell


class _Started(NamedTuple):
    job: Job
    node: Node
    settings: Settings


def _new_folder(stack: ExitStack, parent: Path | None, prefix: str) -> Path:
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _copy_recorder(stack: ExitStack, output: Path) -> Path:
    """Copy `in_job` into a folder for the job's PYTHONPATH, and return that.

    It lies beside the reports, where the job's containers and other nodes see it too.
    """
    output.mkdir(parents=True, exist_ok=True)
    fits_in_a_path = os.pathsep not in str(output)
    folder = _new_folder(stack, output if fits_in_a_path else None, ".nsys-recipes-")
    source = Path(startup.__file__)
    (folder / startup.PACKAGE).mkdir()
    for module in source.parent.glob("*.py"):
        shutil.copyfile(module, folder / startup.PACKAGE / module.name)
    shutil.copyfile(source, folder / "sitecustomize.py")
    return folder


def _start(flags: Flags, stack: ExitStack) -> _Started:
    """Make all ready, up to the process that is to start the job."""
    output = Path(expand_user(flags.output or os.curdir)).absolute()
    recorder = _copy_recorder(stack, output)
    paths = filter(None, (str(recorder), os.environ.get("PYTHONPATH")))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    node = Node(_new_folder(stack, None, "nsys-recipes-"))

    nsys, why_not = choose_profiler(flags, try_it=False)
    job = None
    if nsys:
        session = NsysSession(nsys)
        try:
            job, node.session = Job(flags.command, environment, session.launcher), session
        except NotStarted:
            why_not = f"{nsys} did not launch the job"
    if why_not:
        say(f"PyTorch's profiler records, as {why_not}.")
    settings = Settings(
        profiler=NSYS if node.session else PYTORCH,
        ranks=flags.ranks,
        skip=flags.skip,
        steps=flags.steps,
        seconds=flags.duration,
        not_before=time.time() + flags.delay,
        waits_for_signal=flags.signal is not None,
        output=str(output),
        is_output_given=flags.output is not None,
        address=node.address,
        axis_names=AXIS_NAMES,
    )
    settings.save(recorder)
    return _Started(job or Job(flags.command, environment, around=[]), node, settings)


def _become(command: list[str]) -> NoReturn:
    """Replace this process by the job."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # which Python ignores
    try:
        os.execvp(command[0], command)
    except OSError as error:
        say(f"{command[0]}: {error.strerror}.")
        raise SystemExit(_NOT_FOUND) from None


def main(arguments: Sequence[str]) -> int:
    """Record the job that the command line names, and return its exit status."""
    flags = parse_flags(arguments)
    if flags.check:
        return 0 if check(flags) else _CHECK_FAILED
    started_at = time.time()
    with ExitStack() as stack:
        try:
            job, node, settings = _start(flags, stack)
        except Exception as error:
            say(f"the job runs unrecorded ({error}). `record --check` tells what to change.")
            stack.close()
            _become(flags.command)
        if flags.signal:
            say(f"to begin the recording, run: kill -{flags.signal.name[3:]} {os.getpid()}")
        status = job.run({flags.signal: node.got_signal.set} if flags.signal else {})
        with suppress(KeyboardInterrupt), trying_to("finish the recording"):
            node.close()
            job.release()
            if node.heard or status != _NOT_FOUND:  # else the job has said what is missing
                conclude(flags, settings, node, started_at)
    return end_as(status)
