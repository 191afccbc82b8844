"""The standalone command. `execute` also serves `nsys recipe`."""

import argparse
import gc
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import __version__
from .common.errors import RecipeError
from .common.text import printable
from .hosts.locate import ENGINE
from .options import PACE, RECIPES, TRACE, Options, Parser

FAILED, GATE_FAILED, INTERRUPTED = 1, 3, 130
_COMMANDS = {name: about.description for name, about in RECIPES.items()} | {
    "demo": "Run the first two on a small real job that ships with the package.",
    "install": "Add the recipes to an Nsight Systems installation, for `nsys recipe`.",
}
_EXAMPLES = """examples:
  nsys-recipes demo
  nsys-recipes compute_comm_trace --input reports/
  nsys-recipes COMMAND --help"""


def _guarded(action: Callable[[], int]) -> int:
    """Turn what a user can cause into a message and an exit status."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # Slurm's way to stop a job
    try:
        status = action()
        sys.stdout.flush()
        return status
    except RecipeError as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        print("\nInterrupted. No bundle was left half written.", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    finally:
        signal.signal(signal.SIGTERM, previous)


def _run(recipe: str, values: Mapping[str, Any], quiet: bool = False) -> int:
    options = Options.of(values)
    gc.disable()  # importing pandas makes many objects and no garbage
    try:  # only now, so that --help and mistakes in flags are answered at once
        from .analysis.verdicts.metrics import registry
        from .hosts import recipes
        from .report import sheets, terminal
    except ModuleNotFoundError as error:
        from .hosts.installer import REQUIRED, pip_command

        raise RecipeError(f"this Python lacks {error.name}. Run: {pip_command(sys.executable, REQUIRED)}") from None
    finally:
        gc.freeze()
        gc.enable()

    if options.list_metrics:
        rows = [[name, metric.unit, metric.description] for name, metric in registry(options.metrics_file).items()]
        terminal.Screen(sys.stdout).table(sheets.Sheet(["Metric", "Unit", "Meaning"], rows), len(rows))
        return 0
    outcome = recipes.run(recipe, options, progress=terminal.progress)
    failures = recipes.failed_conditions(outcome, options)
    try:
        terminal.print_outcome(outcome, recipe, options.metrics, quiet)
    except BrokenPipeError:
        if not failures:
            raise
    for failure in failures:
        print(f"--fail-if {printable(failure)}.", file=sys.stderr)
    return GATE_FAILED if failures else 0


def execute(recipe: str, values: Mapping[str, Any]) -> int:
    return _guarded(lambda: _run(recipe, values))


def _demo(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("nsys-recipes demo", description=_COMMANDS["demo"])
    parser.add_argument("--output", metavar="DIR", default="nsys-recipes-demo", help="gets a bundle for each recipe")
    folder = Path(parser.parse_args(arguments).output)
    print(
        "8 ranks of a TP x PP x DP job; rank 5 was given extra work. "
        "They shared one GPU, so times are not a cluster's.\n"
    )
    values = {"input": ENGINE / "demo", "force_overwrite": True}
    return max(_run(recipe, values | {"output": folder / recipe}, quiet=recipe == PACE) for recipe in (TRACE, PACE))


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    commands = "\n".join(f"  {name:<22}{text}" for name, text in _COMMANDS.items())
    parser = argparse.ArgumentParser(
        "nsys-recipes",
        usage="%(prog)s COMMAND [options]",
        description=f"Where a multi-GPU step's time goes.\n\ncommands:\n{commands}",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    command, rest = parser.parse_args(arguments[:1] or ["--help"]).command, arguments[1:]
    if command == "install":
        from .hosts.installer import main as install

        return _guarded(lambda: install(rest))
    if command == "demo":
        return _guarded(lambda: _demo(rest))
    return execute(command, vars(Parser(command).parse_args(rest)))
