"""Let modules register themselves, so that adding one needs no edit elsewhere, or be absent."""

import pkgutil
from functools import cache
from importlib import import_module


@cache
def import_all(package: str) -> None:
    """Import a package's modules and subpackages, in alphabetical order."""
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)


@cache
def is_installed(package: str) -> bool:
    """Whether one that is optional can be imported."""
    try:
        import_module(package)
    except (ImportError, OSError):
        return False
    return True
