"""The adapter between `nsys recipe` and the engine (nsys_recipes), for all versions of nsys.

nsys finds a recipe, asks it for a parser, and runs it. Only that much is used, since the rest
differs between versions, and some of it does harm: nsys's --force-overwrite deletes any folder, a
failure deletes the output, and its pool ignores the job's CPU limit.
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
    """Write straight to nsys's terminal, if it has one. nsys would relay output through pipes."""
    if sys.platform != "linux":  # only Linux shows another process's files, in /proc
        return
    for number in (1, 2):
        with suppress(OSError):
            device = os.readlink(f"/proc/{os.getppid()}/fd/{number}")
            if device.startswith(("/dev/pts/", "/dev/tty")):
                terminal = os.open(device, os.O_WRONLY | os.O_NOCTTY)
                os.dup2(terminal, number)
                os.close(terminal)


def _prefer_running_nsys() -> None:
    """Put the running nsys first on PATH, so that it exports the reports.

    A newer one is still tried for a report that it cannot open.
    """
    running = nsys_path.find_installed_file("nsys.exe" if sys.platform == "win32" else "nsys")
    if running:
        os.environ["PATH"] = os.pathsep.join([os.path.dirname(running), *os.get_exec_path()])


class _NsysParser(Parser):
    def add_context_arguments(self) -> None:
        """Do nothing. nsys would add its --mode here, but the engine has its own."""

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse the flags into `flags`, and show nsys an in-process run with no output folder."""
        flags = vars(super().parse_args(args, namespace))
        return argparse.Namespace(
            mode=recipe.Mode.NONE, output=None, force_overwrite=False, flags=flags
        )


class EngineRecipe(recipe.Recipe):  # type: ignore[misc]
    """The base of our recipes. It runs the engine's recipe named as the subclass's folder."""

    @classmethod
    def get_argument_parser(cls) -> Parser:
        """Return the parser of the engine's own flags."""
        return _NsysParser(cls.get_recipe_name(), "nsys recipe")

    def run(self, context: Any) -> None:
        """Run the recipe, and exit with its status if it fails.

        `context`, nsys's pool, is unused.
        """
        _reach_terminal()
        _prefer_running_nsys()
        if status := execute(self.get_recipe_name(), self._parsed_args.flags):
            sys.exit(status)
