"""Save a job's labels into a folder beside their tables of kernels, and load them again.

They are pickled. A cache can be shared, and an ordinary pickle can run any code, so loading builds
nothing but this package's labels, paths and arrays.
"""

import copyreg
import os
import pickle
from dataclasses import is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any, BinaryIO

from ..common.plain_pickles import PlainLoader
from ..trace.scratch import Location
from .job import JobLabels

_FILE = "labels.pickle"
_PACKAGE = __name__.partition(".")[0]


def _without_folder(location: Location) -> tuple[Any, ...]:
    """Pickle a `Location` by its file's name alone, as the folder is renamed when published."""
    return Location, (os.path.basename(location.file), location.columns)


def _is_a_record(found: object) -> bool:
    return isinstance(found, type) and (is_dataclass(found) or issubclass(found, (tuple, Enum)))


class _LabelLoader(PlainLoader):
    """An unpickler that also builds our records, and points each `Location` into `folder`."""

    def __init__(self, file: BinaryIO, folder: Path) -> None:
        super().__init__(file)
        self._folder = str(folder)

    def _within_folder(self, name: str, columns: Any) -> Location:
        return Location(os.path.join(self._folder, os.path.basename(name)), columns)

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == _PACKAGE and name.isidentifier() and "__" not in module:
            found = pickle.Unpickler.find_class(self, module, name)
            if _is_a_record(found):
                return self._within_folder if found is Location else found
        return super().find_class(module, name)


def save_labels(labels: JobLabels, folder: Path) -> None:
    """Write the labels into the folder that holds their scratch files."""
    with (folder / _FILE).open("wb") as file:
        pickler = pickle.Pickler(file)
        pickler.dispatch_table = {**copyreg.dispatch_table, Location: _without_folder}
        pickler.dump(labels)


def load_labels(folder: Path) -> JobLabels:
    """Read what `save_labels` wrote. Raises `pickle.UnpicklingError` for anything else."""
    with (folder / _FILE).open("rb") as file:
        labels: JobLabels = _LabelLoader(file, folder).load()
    return labels
