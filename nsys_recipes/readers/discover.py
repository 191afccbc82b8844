"""From --input to the list of reports, each with all the forms in which it was found."""

import glob
import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ..common.errors import RecipeError
from ..common.text import natural, printable
from .registry import readable_forms, reader_of

# Labels become file names. Those may have 255 bytes, and some are needed for an ending.
_LONGEST_LABEL_BYTES = 200

# DIR:N stands for the first N reports in DIR.
_FOLDER_WITH_COUNT = re.compile(r"(.+):([1-9][0-9]{0,8})")


class Source(NamedTuple):
    """One report."""

    stem: str
    label: str  # the stem, made unique and fit for a file name
    forms: tuple[Path, ...]  # the report itself, its exports, or both


def is_report(path: Path) -> bool:
    """Whether something in a folder is a report, perhaps a broken one."""
    reader = reader_of(path)
    return reader is not None and not path.name.startswith(".") and reader.holds_trace(path)


def _stem(path: Path) -> str:
    reader = reader_of(path)
    return reader.stem(path) if reader else path.name


def _by_recording(paths: list[Path]) -> list[list[Path]]:
    """The paths in natural order, with the forms of one recording together."""

    def order(path: Path) -> tuple[object, ...]:
        return natural(str(path.parent)), natural(_stem(path)), path.name

    recordings: dict[tuple[object, ...], list[Path]] = {}
    for path in sorted(paths, key=order):
        reader = reader_of(path)
        key = (path.parent.resolve(), _stem(path), reader and reader.family)
        recordings.setdefault(key, []).append(path)
    return list(recordings.values())


def _reports_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if is_report(path)]


def _is_plain_folder(path: Path) -> bool:
    """Some formats are folders themselves."""
    return path.is_dir() and reader_of(path) is None


def folder_of(path: Path) -> Path:
    """The folder that a word of --input names, or that holds the report which it names."""
    counted = _FOLDER_WITH_COUNT.fullmatch(str(path))
    if counted and not path.exists():
        return Path(counted[1])
    return path if _is_plain_folder(path) else path.parent


def _expand(text: str) -> list[Path]:
    """The reports that one word of --input stands for: a report, a folder, DIR:N or a pattern."""
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if _is_plain_folder(path):
        if found := _reports_in(path):
            return found
        raise RecipeError(
            f"{text} holds no {readable_forms()}. "
            f"Subfolders are not searched; for those, write '{os.path.join(text, '*')}'."
        )
    if path.is_file() or path.is_dir():
        return [path]
    counted = _FOLDER_WITH_COUNT.fullmatch(text)
    if counted and os.path.isdir(os.path.expanduser(counted[1])):
        first = _by_recording(_expand(counted[1]))[: int(counted[2])]
        return [form for forms in first for form in forms]
    return _expand_pattern(text, path)


def _expand_pattern(text: str, path: Path) -> list[Path]:
    names = glob.glob(os.path.expanduser(text), recursive=True)
    matches = [Path(os.path.abspath(name)) for name in names]
    found = [match for match in matches if is_report(match)]
    for folder in filter(_is_plain_folder, matches):
        found += _reports_in(folder)
    if found:
        return found
    if matches:
        cause = "matches no report"
    elif path.exists():
        cause = "is not a file or folder"
    else:
        cause = "does not exist"
    raise RecipeError(f"{text} {cause}. Check the path given to --input.")


def _labels(paths: list[Path]) -> list[str]:
    """Stems that repeat get their folder's name, and labels that still repeat a number."""
    stems = [_stem(path) for path in paths]
    stem_count = Counter(stems)
    taken = Counter[str]()
    labels = []
    for path, stem in zip(paths, stems):
        label = stem if stem_count[stem] == 1 else f"{path.parent.name}_{stem}"
        label = printable(label).encode()[-_LONGEST_LABEL_BYTES:].decode(errors="ignore")
        taken[label] += 1
        labels.append(label if taken[label] == 1 else f"{label}~{taken[label]}")
    return labels


def discover(inputs: tuple[str, ...]) -> list[Source]:
    """The reports that --input names, in natural order. A file reached twice counts once."""
    if not inputs:
        raise RecipeError("--input is needed: reports, or a folder that holds them.")
    distinct = {path.resolve(): path for text in inputs for path in _expand(text)}
    recordings = _by_recording(list(distinct.values()))
    labels = _labels([forms[0] for forms in recordings])
    return [
        Source(_stem(forms[0]), label, tuple(forms)) for forms, label in zip(recordings, labels)
    ]
