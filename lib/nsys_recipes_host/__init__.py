"""The adapter between `nsys recipe` and the engine, for all versions of nsys.

The host finds a recipe, asks it for a parser, and runs it. Only that much is used, since the rest
differs between versions, and some of it does harm: the host's --force-overwrite deletes any folder,
a failure deletes the output, and its pool ignores the job's CPU limit.
"""

import argparse
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from nsys_recipe.lib import nsys_path, recipe

# The engine that was installed with the recipes goes before any that pip installed.
sys.path.insert(0, str(Path(__file__).resolve().parent))

from nsys_recipes.cli import execute
from nsys_recipes.options import Parser


def _reach_terminal() -> None:
    """nsys relays its Python's output through pipes. If its own is a terminal, write to that."""
    if sys.platform != "linux":  # which alone tells, in /proc
        return
    for number in (1, 2):
        with suppress(OSError):
            device = os.readlink(f"/proc/{os.getppid()}/fd/{number}")
            if device.startswith(("/dev/pts/", "/dev/tty")):
                terminal = os.open(device, os.O_WRONLY | os.O_NOCTTY)
                os.dup2(terminal, number)
                os.close(terminal)


def _prefer_running_nsys() -> None:
    """First on PATH, it exports the reports. A newer one is still tried where it cannot."""
    running = nsys_path.find_installed_file("nsys.exe" if sys.platform == "win32" else "nsys")
    if running:
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(running), *os.get_exec_path()])


class _HostParser(Parser):
    def add_context_arguments(self) -> None:
        """The host would add --mode here; the engine has its own."""

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """The host sees a run in its own process, with no output folder."""
        flags = vars(super().parse_args(args, namespace))
        return argparse.Namespace(
            mode=recipe.Mode.NONE, output=None, force_overwrite=False, flags=flags
        )


class EngineRecipe(recipe.Recipe):  # type: ignore[misc]
    """Runs the engine's recipe that has the name of the subclass's folder."""

    @classmethod
    def get_argument_parser(cls) -> Parser:
        """The engine's own flags."""
        return _HostParser(cls.get_recipe_name(), "nsys recipe")

    def run(self, context: Any) -> None:
        """`context` is the host's pool, which is not used."""
        _reach_terminal()
        _prefer_running_nsys()
        if status := execute(self.get_recipe_name(), self._parsed_args.flags):
            sys.exit(status)
