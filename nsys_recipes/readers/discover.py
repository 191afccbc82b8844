"""From --input to the list of reports, each with all the forms in which it was found."""

import glob
import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from ..common.errors import RecipeError
from ..common.text import natural, printable
from . import jsonstream, tables

_ENDINGS = {
    ".nsys-rep": "report",
    ".qdrep": "report",
    ".qdstrm": "stream",
    ".sqlite": "sqlite",
    ".sqlite3": "sqlite",
    ".db": "sqlite",
    ".json.gz": "pytorch",
    ".json": "pytorch",
}


@dataclass(frozen=True)
class Source:
    """One report."""

    stem: str
    label: str  # the stem, made unique and fit for a file name
    forms: tuple[Path, ...]


def kind(path: Path) -> str | None:
    if path.is_dir():
        is_export = path.name.endswith("_pqtdir") or (path / f"{tables.STRINGS}.parquet").is_file()
        return "parquet" if is_export else None
    return next((kind for ending, kind in _ENDINGS.items() if path.name.lower().endswith(ending)), None)


def is_report(path: Path) -> bool:
    """Whether something in a folder is a report, perhaps a broken one, rather than a log or a setting."""
    form = kind(path)
    if path.name.startswith(".") or form is None:
        return False
    if form == "pytorch":
        return ".trace.json" in path.name or "-trace.json" in path.name or jsonstream.looks_like_trace(path)
    if form == "sqlite":
        verdict = tables.is_nsys_database(path)
        return path.suffix.lower() == ".sqlite" if verdict is None else verdict
    return True


def _stem(path: Path) -> str:
    ending = next((e for e in (*_ENDINGS, "_pqtdir") if path.name.lower().endswith(e)), "")
    return path.name[: len(path.name) - len(ending)]


def _reports(paths: list[Path]) -> dict[tuple[Path, str, bool], list[Path]]:
    found: dict[tuple[Path, str, bool], list[Path]] = {}
    for path in sorted(paths, key=lambda p: (natural(str(p.parent)), natural(_stem(p)), p.name)):
        found.setdefault((path.parent.resolve(), _stem(path), kind(path) == "pytorch"), []).append(path)
    return found


def _in_folder(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if is_report(path)]


def _expand(text: str) -> list[Path]:
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if path.is_file() or kind(path) == "parquet":
        return [path]
    if path.is_dir():
        if found := _in_folder(path):
            return found
        raise RecipeError(
            f"{text} holds no .nsys-rep, .qdrep, nsys SQLite or Parquet export, or PyTorch trace. "
            f"Subfolders are not searched; for those, write '{os.path.join(text, '*')}'."
        )
    if (first := re.fullmatch(r"(.+):([1-9][0-9]{0,8})", text)) and os.path.isdir(os.path.expanduser(first[1])):
        return [p for forms in list(_reports(_expand(first[1])).values())[: int(first[2])] for p in forms]
    matches = [Path(os.path.abspath(p)) for p in glob.glob(os.path.expanduser(text), recursive=True)]
    found = [p for p in matches if is_report(p)]
    found += [p for folder in matches if folder.is_dir() and not kind(folder) for p in _in_folder(folder)]
    if not found:
        cause = "matches no report" if matches else "is not a file or folder" if path.exists() else "does not exist"
        raise RecipeError(f"{text} {cause}. Check the path given to --input.")
    return found


def discover(inputs: tuple[str, ...]) -> list[Source]:
    """In natural order."""
    if not inputs:
        raise RecipeError("--input is needed: reports, or a folder that holds them.")
    paths = list({path.resolve(): path for text in inputs for path in _expand(text)}.values())
    sources = [Source(stem, stem, tuple(forms)) for (_, stem, _), forms in _reports(paths).items()]
    stems, taken = Counter(source.stem for source in sources), Counter[str]()
    for i, source in enumerate(sources):
        label = source.stem if stems[source.stem] == 1 else f"{source.forms[0].parent.name}_{source.stem}"
        label = printable(label).encode()[-200:].decode(errors="ignore")
        taken[label] += 1
        sources[i] = replace(source, label=label if taken[label] == 1 else f"{label}~{taken[label]}")
    return sources
