"""Run tasks on dask.distributed. The engine travels with them, so workers need only its dependencies."""

import hashlib
import io
import logging
import os
import pickle
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..common.errors import RecipeError
from ..hosts.locate import ENGINE

_PATIENCE_SECONDS = 300  # for a first worker


def _archive() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(ENGINE.rglob("*.py")):
            archive.writestr(
                zipfile.ZipInfo(str(path.relative_to(ENGINE.parent))), path.read_bytes(), zipfile.ZIP_DEFLATED
            )
    return buffer.getvalue()


def _entry_point(digest: str) -> Callable[[bytes, bytes], bytes]:
    """A nested function is pickled by value, and tasks and results are bytes: Dask never imports this package."""

    def run(engine: bytes, task: bytes) -> bytes:
        import sys
        import threading

        from distributed import get_worker

        path = os.path.join(get_worker().local_directory, f"nsys-recipes-{digest}.zip")
        with vars(sys).setdefault("nsys_recipes_lock", threading.Lock()):
            if not getattr(sys.modules.get("nsys_recipes"), "__file__", "").startswith(path):
                with open(path, "wb") as file:
                    file.write(engine)
                for name in [name for name in sys.modules if name.partition(".")[0] == "nsys_recipes"]:
                    del sys.modules[name]  # another version, from an earlier run
                sys.path.insert(0, path)
            function, context, item = pickle.loads(task)
        try:
            return pickle.dumps((None, function(context, item)))
        except sys.modules["nsys_recipes.common.errors"].RecipeError as error:
            return pickle.dumps((str(error), None))

    return run


class Cluster(ExitStack):
    def __init__(self, scheduler: str | None, workers: int) -> None:
        super().__init__()
        try:
            import dask
            import distributed
        except ImportError:
            raise RecipeError("--mode dask-futures needs Dask in this Python: pip install distributed") from None
        self.distributed = distributed
        file = os.environ.get("DASK_SCHEDULER_FILE") or dask.config.get("scheduler-file", None)
        scheduler = scheduler or dask.config.get("scheduler-address", None) or file
        if scheduler is None:
            local = distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                dashboard_address=None,
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
            where = {"address": self.enter_context(local)}
        elif os.path.isfile(scheduler):
            where = {"scheduler_file": scheduler}
        elif ":" in scheduler:
            where = {"address": scheduler}
        else:
            raise RecipeError(f"--scheduler {scheduler} is neither a file nor an address such as tcp://HOST:8786.")
        try:
            self.client = self.enter_context(distributed.Client(**where, set_as_default=False))
            self.client.wait_for_workers(1, _PATIENCE_SECONDS)
        except (OSError, ValueError, TimeoutError) as error:
            self.close()
            raise RecipeError(
                f"cannot use the Dask cluster at {scheduler} ({error}). Start it and its workers."
            ) from None
        engine = _archive()
        self.run = _entry_point(hashlib.sha256(engine).hexdigest()[:16])
        self.engine = self.client.submit(bytes, engine)  # unlike scattered data, this survives a worker's death

    def require(self, paths: list[Path]) -> None:
        """Workers read the reports and write into the bundle themselves."""
        for path in paths:
            if blind := [
                worker
                for worker, sees in self.client.run(os.path.exists, str(path), on_error="ignore").items()
                if not sees
            ]:
                raise RecipeError(f"the Dask worker {blind[0]} cannot see {path}. Use a file system that all share.")

    def map(self, function: Callable[..., Any], context: Any, items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        tasks = [pickle.dumps((function, context, item)) for item in items]
        futures = {self.client.submit(self.run, self.engine, task, pure=False): i for i, task in enumerate(tasks)}
        del tasks
        try:
            for future in self.distributed.as_completed(futures, loop=self.client.loop):
                error, result = pickle.loads(future.result())
                if error is not None:
                    raise RecipeError(error)
                yield futures.pop(future), result
                future.release()
        except self.distributed.KilledWorker:
            raise RecipeError("one report killed several Dask workers in turn. Give them more memory.") from None
        except ImportError as error:
            raise RecipeError(f"on a Dask worker: {error}. Install the same numpy, pandas and pyarrow there.") from None
        finally:
            self.client.cancel(list(futures))
