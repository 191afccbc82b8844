"""Run tasks on dask.distributed.

The engine travels with the tasks as a zip file, so workers need only its dependencies. Tasks and
answers travel as bytes, so that Dask itself never has to import this package.
"""

import gzip
import hashlib
import io
import os
import pickle
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from ..common.errors import RecipeError
from ..common.paths import ENGINE
from .dask_connection import Connection

# Submitted tasks take memory here and in the scheduler, so only a few for each thread are in
# flight. The minimum leaves tasks for workers that join late.
_TASKS_OF_A_THREAD = 4
_LEAST_TASKS_IN_FLIGHT = 256

_FASTEST = 1  # of the levels of compression


def _zipped_engine() -> bytes:
    """Zip this package's code, without dates, so that the same code always gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(ENGINE.rglob("*.py")):
            entry = zipfile.ZipInfo(path.relative_to(ENGINE.parent).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _packed(task: Callable[..., Any], item: Any) -> bytes:
    """Pickle and compress a task. Dask makes several copies, and one task has all ranks' tables.

    With the highest protocol, arrays go straight to the compressor without being copied.
    """
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=_FASTEST) as stream:
        pickle.dump((task, item), stream, pickle.HIGHEST_PROTOCOL)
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
            task, item = pickle.loads(gzip.decompress(call))
        try:
            return pickle.dumps((None, task(item)))
        except sys.modules["nsys_recipes.common.errors"].RecipeError as error:
            return pickle.dumps((str(error), None))

    return run


class Cluster(ExitStack):
    """The Dask cluster at `scheduler` or in Dask's settings, or a new local one."""

    def __init__(self, scheduler: str | None, workers: int) -> None:
        super().__init__()
        self._connection = self.enter_context(Connection(scheduler, workers))
        self._client = self._connection.client
        self._distributed = self._connection.distributed
        self._zipped = _zipped_engine()
        self._run = _entry_point(hashlib.sha256(self._zipped).hexdigest()[:16])
        try:
            self._engine = self._submit_engine()  # an adaptive cluster starts no worker before it
            self._connection.wait_for_first_worker()
        except BaseException:
            self.close()
            raise

    def _submit_engine(self) -> Any:
        """Send the engine as a task. Unlike scattered data, that is made again if lost."""
        return self._client.submit(bytes, self._zipped)

    @property
    def threads(self) -> int:
        """The number of threads of all the workers that are connected now, at least 1."""
        return max(self._connection.threads(), 1)

    def blind_to(self, path: Path) -> list[str]:
        """List the workers that cannot see this path."""
        answers = self._connection.on_all_workers(os.path.exists, str(path))
        return [worker for worker, exists in answers.items() if not exists]

    def require(self, paths: Sequence[Path]) -> None:
        """Fail early unless all workers see these paths, to read reports and write the bundle."""
        for path in paths:
            for worker in self.blind_to(path):
                raise RecipeError(
                    f"the Dask worker {worker} cannot see {path}. Use a file system that all share."
                )

    def _submit(self, task: Callable[..., Any], item: Any) -> Any:
        """Send one task, and return its future."""
        if self._engine.cancelled():
            self._engine = self._submit_engine()
        call = _packed(task, item)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # nothing a user can change
            return self._client.submit(self._run, self._engine, call, pure=False)

    def map(
        self,
        task: Callable[..., Any],
        items: Sequence[Any],
    ) -> Iterator[tuple[int, Any]]:
        """Yield each item's index and answer as it is ready."""
        waiting = iter(range(len(items)))
        pending: dict[Any, int] = {}  # the items' indices, by their futures
        finished = self._distributed.as_completed(loop=self._client.loop, with_results=True)

        def submit(indices: Iterable[int]) -> None:
            for index in indices:
                future = self._submit(task, items[index])
                pending[future] = index
                finished.add(future)

        def submit_cancelled() -> None:
            """Send again what Dask has cancelled, as it does in a restart of the cluster."""
            submit([pending.pop(future) for future in list(pending) if future.cancelled()])

        try:
            submit(islice(waiting, max(_TASKS_OF_A_THREAD * self.threads, _LEAST_TASKS_IN_FLIGHT)))
            while pending:
                self._connection.wait_for_answer(finished, meanwhile=submit_cancelled)
                future, result = next(finished)
                if future.cancelled():
                    continue
                error, answer = pickle.loads(result)
                if error is not None:
                    raise RecipeError(error)
                submit(islice(waiting, 1))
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
            if self._client.status == "running":
                self._client.cancel(list(pending))
