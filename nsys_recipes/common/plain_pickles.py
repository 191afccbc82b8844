"""Load pickles of plain data. Others may be able to write to the cache, so no code must run."""

import pickle
from typing import Any

# The names that may be loaded, by top-level package. NumPy's versions rebuild an array with
# different functions.
_ALLOWED = {
    "builtins": {"dict", "range"},
    "pathlib": {"PosixPath", "WindowsPath"},
    "numpy": {"dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"},
}


class PlainLoader(pickle.Unpickler):
    """An unpickler that builds only Python's own containers, paths and NumPy's arrays."""

    def find_class(self, module: str, name: str) -> Any:
        """Look up an allowed name. Any other raises `pickle.UnpicklingError`."""
        if name not in _ALLOWED.get(module.partition(".")[0], ()):
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return super().find_class(module, name)
