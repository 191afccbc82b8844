"""Where a multi-GPU step's time goes, from Nsight Systems reports and PyTorch traces."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .common.version import VERSION

if TYPE_CHECKING:
    from .api import Comparison, RecipeError, Result, analyze, compare, load, register_metric

__version__ = VERSION
__all__ = ["Comparison", "RecipeError", "Result", "analyze", "compare", "load", "register_metric"]


def __getattr__(name: str) -> Any:
    """Load the library on first use, so that --help and the installer run without pandas."""
    if name in __all__:
        return getattr(import_module(".api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
