"""Open a report from its richest readable form, through the cache."""

import os
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import NamedTuple

from ...common.errors import RecipeError, Unreadable
from ...parallel.cores import Cores
from ..cache import Cache, Damaged, Entry
from ..model import Trace
from ..registry import NsysFinder, Reader, readable_forms, reader_of
from .archives import unpacking
from .discover import Source


def memory_need(sources: list[Source]) -> int:
    """About how many bytes a worker needs for the largest of these."""
    needs = [0]
    for source in sources:
        for path in source.forms:
            if reader := reader_of(path):
                with suppress(OSError):  # reading it will report that
                    needs.append(reader.memory_need(path))
    return max(needs)


class Reports(NamedTuple):
    """All that a worker needs to get at a trace."""

    cache: Cache
    equipped: dict[type[Reader], Reader]
    cores: Cores = Cores()

    @classmethod
    def open(cls, sources: list[Source], cache_folder: str | None, nsys: NsysFinder) -> "Reports":
        """Get the cache ready, and the readers that these sources need."""
        cache = Cache.open(cache_folder)
        needed = {reader_of(path) for source in sources for path in source.forms}
        return cls(cache, {type(reader): reader.equipped(nsys) for reader in needed if reader})

    def choose(self, source: Source) -> tuple[Path, int]:
        """The form to use, and how many ranks it holds. Raises `Unreadable` if none will do."""
        forms = list(source.forms)
        if len(forms) > 1:
            forms.sort(key=self._richness, reverse=True)
        failures = []
        for path in forms:
            try:
                return path, len(self._entry(path).checksums)
            except Unreadable as error:
                failures.append(f"{path}: {error}")
        raise Unreadable(failures[0])

    def trace(self, path: Path, index: int) -> Trace:
        """One of the ranks in a form. A damaged cache entry is made anew, once."""
        for _ in range(2):
            with suppress(Damaged):
                return self._entry(path).load(index)
        raise RecipeError(
            f"the cache in {self.cache.root} cannot be read back. Give another with --export-dir."
        )

    def _reader(self, path: Path) -> Reader | None:
        reader = reader_of(path)
        return reader and self.equipped.get(type(reader), reader)

    def _richness(self, path: Path) -> tuple[bool, ...]:
        reader = self._reader(path)
        return reader.richness(path) if reader else ()

    def _entry(self, path: Path) -> Entry:
        if not os.access(path, os.R_OK):
            raise Unreadable(
                "it is gone or cannot be opened. Check its permissions, or where its link leads."
            )
        if path.is_file() and not path.stat().st_size:
            raise Unreadable(
                "it is empty; the job may have ended before it was written. Record it again."
            )
        reader = self._reader(path)
        if reader is None and (command := unpacking(path)):
            raise Unreadable(f"it is an archive. Unpack it first: {command}")
        if reader is None:
            raise Unreadable(f"it is not a report. Give a {readable_forms()}.")
        reader = copy(reader)
        reader.cores = self.cores
        return self.cache.entry(path, reader)
