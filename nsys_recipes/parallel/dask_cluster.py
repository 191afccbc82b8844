"""Run tasks on dask.distributed.

The engine travels with the tasks as a zip file, so workers need only its dependencies. Tasks and
answers travel as bytes, so that Dask itself never has to import this package.
"""

import hashlib
import io
import logging
import os
import pickle
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from ..common.errors import RecipeError
from ..common.paths import ENGINE
from .pool import without_the_script

# Under a batch scheduler, the first worker can take minutes to start.
_FIRST_WORKER_SECONDS = 300

# Submitted tasks take memory here and in the scheduler, so only a few for each thread are in
# flight. The minimum leaves tasks for workers that join late.
_TASKS_OF_A_THREAD = 4
_LEAST_TASKS_IN_FLIGHT = 256


def _zipped_engine() -> bytes:
    """Zip this package's code, without dates, so that the same code always gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(ENGINE.rglob("*.py")):
            entry = zipfile.ZipInfo(path.relative_to(ENGINE.parent).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _entry_point(digest: str) -> Callable[[bytes, bytes], bytes]:
    """Make the function that workers run. Being nested, it is pickled by value and not by name."""

    def run(engine: bytes, call: bytes) -> bytes:
        import sys
        import threading

        from distributed import get_worker

        path = os.path.join(get_worker().local_directory, f"nsys-recipes-{digest}.zip")
        # A worker's threads share its imports. `sys` is the one object that all of them can reach.
        with vars(sys).setdefault("nsys_recipes_lock", threading.Lock()):
            imported_from = getattr(sys.modules.get("nsys_recipes"), "__file__", "")
            if not imported_from.startswith(path):
                with open(path, "wb") as file:
                    file.write(engine)
                for name in list(sys.modules):
                    if name.partition(".")[0] == "nsys_recipes":
                        del sys.modules[name]  # another version, from an earlier run
                sys.path.insert(0, path)
            task, item = pickle.loads(zlib.decompress(call))
        try:
            return pickle.dumps((None, task(item)))
        except sys.modules["nsys_recipes.common.errors"].RecipeError as error:
            return pickle.dumps((str(error), None))

    return run


class Cluster(ExitStack):
    """A connection to the Dask cluster at `scheduler` or in Dask's settings, or a new local one."""

    def __init__(self, scheduler: str | None, workers: int) -> None:
        super().__init__()
        try:
            import dask
            import distributed
        except ImportError:
            raise RecipeError(
                "--mode dask-futures needs Dask in this Python: pip install distributed"
            ) from None
        self._distributed = distributed
        scheduler = (
            scheduler
            or dask.config.get("scheduler-address", None)
            or os.environ.get("DASK_SCHEDULER_FILE")
            or dask.config.get("scheduler-file", None)
        )
        self._client = self._connect(scheduler, workers)
        engine = _zipped_engine()
        self._run = _entry_point(hashlib.sha256(engine).hexdigest()[:16])
        # Unlike scattered data, a task's result is made again if the worker that held it dies.
        self._engine = self._client.submit(bytes, engine)

    def _connect(self, scheduler: str | None, workers: int) -> Any:
        import asyncio  # slow to import, and only needed for its TimeoutError before Python 3.11

        if scheduler is None:
            where = {"address": self._start_local(workers)}
        elif os.path.isfile(scheduler):
            where = {"scheduler_file": scheduler}
        elif ":" in scheduler:
            where = {"address": scheduler}
        else:
            raise RecipeError(
                f"--scheduler {scheduler} is neither a file nor an address such as tcp://HOST:8786."
            )
        try:
            client = self.enter_context(self._distributed.Client(**where, set_as_default=False))
            client.wait_for_workers(1, _FIRST_WORKER_SECONDS)
        except (OSError, ValueError, asyncio.TimeoutError) as error:
            self.close()
            raise RecipeError(
                f"cannot use the Dask cluster at {scheduler} ({error}). Start it and its workers."
            ) from None
        return client

    def _start_local(self, workers: int) -> Any:
        with without_the_script():
            local = self._distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                dashboard_address=None,
                memory_limit=0,  # the number of workers already allows for their memory
                silence_logs=logging.CRITICAL,
            )
        return self.enter_context(local)

    @property
    def threads(self) -> int:
        """The number of threads of all the workers that are connected now, at least 1."""
        return max(sum(self._client.nthreads().values()), 1)

    def blind_to(self, path: Path) -> list[str]:
        """List the workers that cannot see this path."""
        answers = self._client.run(os.path.exists, str(path), on_error="ignore")
        return [worker for worker, exists in answers.items() if not exists]

    def require(self, paths: Sequence[Path]) -> None:
        """Fail early unless all workers see these paths, to read reports and write the bundle."""
        for path in paths:
            for worker in self.blind_to(path):
                raise RecipeError(
                    f"the Dask worker {worker} cannot see {path}. Use a file system that all share."
                )

    def _submit(self, task: Callable[..., Any], item: Any) -> Any:
        """Send one task, and return its future.

        It is compressed, as Dask makes several copies and the replay's task has all ranks' tables.
        """
        call = zlib.compress(pickle.dumps((task, item)), zlib.Z_BEST_SPEED)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # nothing a user can change
            return self._client.submit(self._run, self._engine, call, pure=False)

    def map(
        self,
        task: Callable[..., Any],
        items: Sequence[Any],
    ) -> Iterator[tuple[int, Any]]:
        """Yield each item's index and answer as it is ready."""
        waiting = enumerate(items)
        pending = {}
        finished = self._distributed.as_completed(loop=self._client.loop, with_results=True)

        def submit(count: int) -> None:
            for index, item in islice(waiting, count):
                future = self._submit(task, item)
                pending[future] = index
                finished.add(future)

        try:
            submit(max(_TASKS_OF_A_THREAD * self.threads, _LEAST_TASKS_IN_FLIGHT))
            for future, result in finished:
                error, answer = pickle.loads(result)
                if error is not None:
                    raise RecipeError(error)
                submit(1)
                yield pending.pop(future), answer
                future.release()
        except self._distributed.KilledWorker:
            raise RecipeError(
                "one report killed several Dask workers in turn. Give them more memory."
            ) from None
        except ImportError as error:
            raise RecipeError(
                f"on a Dask worker: {error}. Install the same numpy, pandas and pyarrow there."
            ) from None
        finally:
            self._client.cancel(list(pending))
