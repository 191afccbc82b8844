"""Let modules register themselves, so that adding one needs no edit elsewhere."""

import pkgutil
from functools import cache
from importlib import import_module


@cache
def import_all(package: str) -> None:
    """Import a package's modules and subpackages, in alphabetical order."""
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)
