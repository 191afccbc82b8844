"""Open a report from its richest readable form, through the cache."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import RecipeError, Unreadable
from ..model import Trace
from ..options import Options
from . import kineto, nsys
from .cache import Cache, Damaged, Entry
from .discover import Source, kind
from .export import Exporter

_WITH_PAYLOADS = "payloads"


@dataclass(frozen=True)
class Reports:
    cache: Cache
    exporter: Exporter | None

    @classmethod
    def open(cls, sources: list[Source], options: Options) -> "Reports":
        needed = any(kind(path) == "report" for source in sources for path in source.forms)
        return cls(Cache.open(options.export_dir), Exporter.find(options.nsys_path) if needed else None)

    def choose(self, source: Source) -> tuple[Path, int]:
        """The form to use, and how many ranks it holds."""
        failures = []
        for path in sorted(source.forms, key=self._preference) if len(source.forms) > 1 else source.forms:
            try:
                return path, self._entry(path).ranks
            except Unreadable as error:
                failures.append(f"{path}: {error}")
        raise Unreadable(failures[0])

    def trace(self, path: Path, index: int) -> Trace:
        for _ in range(2):
            try:
                return self._entry(path).load(index)
            except Damaged:
                continue
        raise RecipeError(f"the cache in {self.cache.root} cannot be read back. Give another with --export-dir.")

    def _preference(self, path: Path) -> tuple[bool, ...]:
        """Lowest first. A report beats its exports, which may be stale, unless only they have the payloads."""
        if kind(path) == "report":
            return not (self.exporter and self.exporter.payloads), False
        if kind(path) in ("sqlite", "parquet"):
            payloads, *rest = nsys.richness(path)
            return not payloads, True, *(not has for has in rest)
        return True, True, True

    def _entry(self, path: Path) -> Entry:
        form = kind(path)
        if not os.access(path, os.R_OK):
            raise Unreadable("it is gone or cannot be opened. Check its permissions, or where its link leads.")
        if path.is_file() and not path.stat().st_size:
            raise Unreadable("it is empty; the job may have ended before it was written. Record it again.")
        if form == "stream":
            raise Unreadable("it is an unfinished recording. Convert it first: QdstrmImporter -i FILE.qdstrm")
        if form is None:
            raise Unreadable(
                "it is not a report. Give .nsys-rep, .qdrep, .sqlite, a Parquet export or a PyTorch .json[.gz]."
            )
        if form == "report":
            return self._exported(path)
        read = kineto.read if form == "pytorch" else nsys.read
        return self.cache.find(path) or self.cache.fill(path, lambda _: read(path))

    def _exported(self, path: Path) -> Entry:
        exporter = self.exporter
        variant = _WITH_PAYLOADS if exporter and exporter.payloads else ""
        if entry := self.cache.find(path, _WITH_PAYLOADS) or self.cache.find(path, variant):
            return entry
        if exporter is None:
            raise Unreadable(
                "reading it needs nsys, which is neither on PATH nor in the usual folders. Give --nsys-path, "
                "or export it elsewhere with `nsys export --type sqlite --include-json=true`."
            )
        return self.cache.fill(path, lambda scratch: nsys.read(exporter.export(path, scratch)), variant)
