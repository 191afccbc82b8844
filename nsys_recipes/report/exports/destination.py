"""Where a bundle goes. It is built in a hidden folder and renamed, so it is either whole or absent."""

import itertools
import json
import os
import re
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import TracebackType

from ...common.errors import RecipeError
from ...options import Options
from ...readers.discover import is_report

_GENERATED = (".parquet", ".csv", ".ipynb", ".py", ".nsys-analysis")  # in a bundle that does not list its files


def _expand(pattern: str) -> Path:
    """NVIDIA's placeholders: %h host, %p process, %q{VAR}, %n the first free number, %% a percent sign."""

    def fill(number: int) -> Path:
        plain = {"%h": socket.gethostname(), "%p": str(os.getpid()), "%n": str(number), "%%": "%"}
        text = re.sub(r"%[hpn%]|%q\{(\w+)\}", lambda m: os.environ.get(m[1], "") if m[1] else plain[m[0]], pattern)
        return Path(os.path.realpath(os.path.expanduser(text)))

    return next(path for path in map(fill, itertools.count(1)) if fill(1) == fill(2) or not path.exists())


def _occupied(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def _strangers(bundle: Path) -> list[Path]:
    """What a user has put into a bundle."""
    try:
        own = set(json.loads(next(bundle.glob("*.nsys-analysis")).read_bytes())["Files"])
    except (OSError, ValueError, KeyError, TypeError, StopIteration):
        own = {path.name for path in bundle.iterdir() if path.name.endswith(_GENERATED)}
    return [path for path in bundle.iterdir() if path.name not in own and not path.name.endswith(".nsys-analysis")]


class Destination:
    def __init__(self, recipe: str, options: Options) -> None:
        self.recipe, self.options = recipe, options
        self.wanted = _expand(options.output) if options.output else None
        self.diverted = False
        if self.wanted and _occupied(self.wanted):
            if options.force_overwrite:
                self._check_replaceable(self.wanted)
            else:
                self.wanted, self.diverted = None, True
        self.parent = self.wanted.parent if self.wanted else Path.cwd()
        self.prefix = f".nsys-recipes-partial-{socket.gethostname()}-"
        self.staging = self.parent / f"{self.prefix}{os.getpid()}-{os.urandom(4).hex()}"
        self.parts = self.staging / "parts"  # for what workers write

    def _check_replaceable(self, folder: Path) -> None:
        def refuse(cause: str) -> RecipeError:
            return RecipeError(f"--force-overwrite will not replace {folder}: {cause}. Give another --output.")

        if not folder.is_dir():
            raise refuse("it is not a folder")
        if report := next((path for path in folder.rglob("*") if is_report(path)), None):
            raise refuse(f"it holds the report {report.relative_to(folder)}")
        if not any(folder.glob("*.nsys-analysis")):
            raise refuse("it is not a bundle")
        for used in filter(None, (*self.options.input, self.options.baseline, self.options.export_dir, ".")):
            if Path(used).expanduser().resolve().is_relative_to(folder):
                raise refuse("it holds the current folder" if used == "." else f"it holds {used}, which this run uses")

    def __enter__(self) -> "Destination":
        try:
            self.parts.mkdir(parents=True)
        except OSError as error:
            raise RecipeError(f"cannot write into {self.parent}: {error.strerror}. Give another --output.") from None
        for path in self.parent.iterdir():  # what killed runs on this host left behind
            if found := re.fullmatch(re.escape(self.prefix) + r"([0-9]{1,9})-[0-9a-f]{8}", path.name):
                try:
                    os.kill(int(found[1]), 0)
                except ProcessLookupError:
                    shutil.rmtree(path, ignore_errors=True)
                except PermissionError:
                    continue
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)

    def _candidates(self) -> Iterator[Path]:
        if self.wanted:
            yield self.wanted
        yield from (path for n in itertools.count(1) if not os.path.lexists(path := self.parent / f"{self.recipe}-{n}"))

    def publish(self, seal: Callable[[str], Path]) -> Path:
        """`seal` writes the one file that bears the folder's name, which another run may take first."""
        for target in self._candidates():
            sealed = seal(target.name)
            if target == self.wanted and self.options.force_overwrite and _occupied(target):
                self._replace(target)
                return target
            try:
                return self.staging.rename(target)
            except OSError:
                if not _occupied(target):
                    raise
                self.diverted |= target == self.wanted
                sealed.unlink()
        raise AssertionError("the candidates never end")

    def _replace(self, target: Path) -> None:
        """The old bundle keeps a visible name until the new one stands. Users' own files move over."""
        self._check_replaceable(target)
        old = target.rename(target.with_name(f"{target.name}.replaced-{os.urandom(3).hex()}"))
        try:
            self.staging.rename(target)
        except BaseException:
            with suppress(OSError):
                old.rename(target)
            raise
        for path in _strangers(old):
            taken = (target / path.name).exists()
            path.rename(target / (f"previous-{path.name}" if taken else path.name))
        shutil.rmtree(old)
