"""Find the reports that --input names, each with all the *forms* in which it was found.

A form is one file or folder with the recording, such as rank0.nsys-rep or its export rank0.sqlite.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ...common.errors import Notice, RecipeError
from ...common.machine import absolute, expand_user
from ...common.text import natural, printable, some
from ..registry import readable_forms, reader_of
from .archives import unpacking
from .folders import is_broken_link, matching, real, walk
from .passed_over import broken_reports, mistaken_for_a_report

# Labels become file names. Those may have 255 bytes, and some are needed for an ending.
_LONGEST_LABEL_BYTES = 200

# DIR:N stands for the first N reports in DIR.
_FOLDER_WITH_COUNT = re.compile(r"(.+):([1-9][0-9]{0,8})")

# How far below a folder without reports they are looked for. It spares a walk of a whole disk.
_MOST_LEVELS = 4

# Where `record` puts its reports if the folder that it is given has some already.
_LATER_RECORDING = "run-[0-9]*"

_CHECK_THE_PATH = "Check the path given to --input."


class Source(NamedTuple):
    """One report, with all the forms in which it was found."""

    stem: str  # the file's name without its ending
    label: str  # the stem, made unique and fit for a file name
    forms: tuple[Path, ...]  # the report itself, its exports, or both


class Given(NamedTuple):
    """The reports that one run reads."""

    sources: list[Source]  # of --input
    eager_sources: list[Source]  # of --eager-trace

    @property
    def all(self) -> list[Source]:
        """Both lists together."""
        return self.sources + self.eager_sources


def is_report(path: Path) -> bool:
    """Say whether something found in a folder is a report, perhaps a broken one."""
    reader = reader_of(path)
    return reader is not None and not path.name.startswith(".") and reader.holds_trace(path)


def _stem(path: Path) -> str:
    reader = reader_of(path)
    return reader.stem(path) if reader else path.name


def _by_recording(paths: list[Path]) -> list[list[Path]]:
    """Group the paths that are forms of one recording, in natural order (rank2 before rank10)."""

    def order(path: Path) -> tuple[object, ...]:
        return natural(str(path.parent)), natural(_stem(path)), path.name

    recordings: dict[tuple[object, ...], list[Path]] = {}
    for path in sorted(paths, key=order):
        reader = reader_of(path)
        key = (real(path.parent), _stem(path), reader and reader.family)
        recordings.setdefault(key, []).append(path)
    return list(recordings.values())


def _is_plain_folder(path: Path) -> bool:
    """Say whether a path is a folder, and not a report in a format that is a folder itself."""
    return os.path.isdir(path) and reader_of(path) is None


def folder_of(path: Path) -> Path:
    """Return the folder that a value of --input names, or that holds the report which it names."""
    counted = _FOLDER_WITH_COUNT.fullmatch(str(path))
    if counted and not os.path.exists(path):
        return Path(counted[1])
    return path if _is_plain_folder(path) else path.parent


class _Empty(RecipeError):
    """The error for a value of --input that names a folder without reports."""


class _Search:
    """A search for the reports that --input names. It notes the folders that it cannot open."""

    def __init__(self) -> None:
        self.locked: list[Path] = []
        self._archives: list[str] = []  # the command that unpacks each one seen
        self._passed_over: list[Path] = []  # with a report's ending, but not its content

    def _listed(self, folder: Path) -> list[Path]:
        try:
            os.stat(os.path.join(folder, os.curdir))  # a folder can be listed and yet not entered
            return sorted(folder.iterdir())
        except OSError:
            self.locked.append(folder)
            return []

    def _among(self, paths: list[Path]) -> list[Path]:
        reports = []
        for path in paths:
            if is_report(path):
                reports.append(path)
            elif path.name.startswith("."):
                continue
            elif reader_of(path):
                self._passed_over.append(path)
            elif command := unpacking(path):
                self._archives.append(command)
        return reports

    def broken_beside(self, reports: Iterable[Path]) -> list[Path]:
        """List the files passed over so far that seem to be broken reports, given these others."""
        return broken_reports(self._passed_over, reports)

    def _in_folder(self, top: Path) -> list[Path]:
        """List a folder's own reports or, if it has none, its subfolders' by the same rule."""
        found: dict[Path, list[Path]] = {}

        def goes_below(folder: Path) -> bool:
            has_none = all(map(is_broken_link, found[folder]))
            return has_none and len(folder.relative_to(top).parts) < _MOST_LEVELS

        for folder in walk(top, goes_below):
            found[folder] = self._among(self._listed(folder))
        return [path for reports in found.values() for path in reports]

    def _remedy(self, otherwise: str) -> str:
        if self._archives:
            return f"Unpack the archive first: {self._archives[0]}"
        if self.locked:
            return f"{self.locked[0]} cannot be opened. Check its permissions."
        return mistaken_for_a_report(self._passed_over) or otherwise

    def expand(self, text: str) -> list[Path]:
        """List the reports that one value of --input names: a report, folder, DIR:N or glob."""
        path = absolute(text)
        if _is_plain_folder(path):
            if found := self._in_folder(path) or self._broken_within([path]):
                return found
            remedy = self._remedy(f"Nor do its subfolders, {_MOST_LEVELS} deep. {_CHECK_THE_PATH}")
            raise _Empty(f"{text} holds no {readable_forms()}. {remedy}")
        if os.path.isfile(path) or os.path.isdir(path) or is_broken_link(path):
            return [path]
        counted = _FOLDER_WITH_COUNT.fullmatch(text)
        if counted and os.path.isdir(absolute(counted[1])):
            return self._first_reports(counted[1], int(counted[2]))
        return self._matching(text)

    def _broken_within(self, paths: list[Path]) -> list[Path]:
        """List the broken reports that are among these paths, or below them."""
        return [file for file in self.broken_beside([]) if any(map(file.is_relative_to, paths))]

    def _first_reports(self, folder: str, count: int) -> list[Path]:
        """List the forms of a folder's first reports. A broken one takes up its place."""
        search = _Search()
        search.locked = self.locked
        found = search.expand(folder)
        recordings = _by_recording(list({*found, *search.broken_beside(found)}))
        return [form for forms in recordings[:count] for form in forms]

    def _matching(self, pattern: str) -> list[Path]:
        """List the reports that a glob matches, and those in the folders that it matches.

        Their subfolders are searched too, but only if the glob matches no report itself.
        """
        matches = [Path(os.path.abspath(match)) for match in matching(expand_user(pattern))]
        folders = list(filter(_is_plain_folder, matches))
        if found := self._among(matches):
            found += [path for folder in folders for path in self._among(self._listed(folder))]
        else:
            found = [path for folder in folders for path in self._in_folder(folder)]
        if found := found or self._broken_within(matches):
            return found
        if os.path.exists(absolute(pattern)):
            cause = "is not a file or folder"
        elif matches:
            cause = "matches no report"
        else:
            cause = "does not exist"
        raise RecipeError(f"{pattern} {cause}. {self._remedy(_CHECK_THE_PATH)}")


def holds_reports(path: Path) -> bool:
    """Say whether a path is a report, or a folder in which some would be found."""
    try:
        found = _Search().expand(str(path))
    except RecipeError:
        return False
    return any(map(is_report, found)) or bool(broken_reports(found, []))


def _without_merged(paths: list[Path]) -> list[Path]:
    """Drop each file that only merges others, if unmerged files of its format are beside it."""
    readers = {path: reader_of(path) for path in paths}
    merged = {path for path, reader in readers.items() if reader and reader.is_merged(path)}
    of_parts = {(path.parent, readers[path]) for path in paths if path not in merged}
    return [
        path for path in paths if path not in merged or (path.parent, readers[path]) not in of_parts
    ]


def _labels(paths: list[Path]) -> list[str]:
    """Make a unique label for each report from its file's stem.

    Stems that repeat get their folder's name, and labels that still repeat get a number.
    """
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


def _later_recordings(inputs: Iterable[str], reports: Iterable[Path]) -> list[Path]:
    """List the folders with reports that `record` added to those inputs, and that are not read."""
    read = {folder for path in reports for folder in path.parents}
    later = (path for text in inputs for path in sorted(absolute(text).glob(_LATER_RECORDING)))
    return [folder for folder in later if folder not in read and holds_reports(folder)]


def discover(inputs: tuple[str, ...]) -> tuple[list[Source], list[Notice]]:
    """List the reports that --input names, in natural order, and warnings about its folders.

    A file reached twice counts once. A shell expands `dir/*` to many values, so one of them may be
    a folder without reports.
    """
    if not inputs:
        raise RecipeError("--input is needed: reports, or a folder that holds them.")
    search = _Search()
    distinct: dict[Path, Path] = {}
    empty: dict[str, _Empty] = {}
    for text in inputs:
        try:
            distinct |= {real(path): path for path in search.expand(text)}
        except _Empty as error:
            empty[text] = error
    if not distinct:
        raise next(iter(empty.values()))
    broken = search.broken_beside(distinct.values())
    distinct = {real(path): path for path in broken} | distinct

    notices = []
    if locked := list(dict.fromkeys(search.locked)):
        message = f"{some(locked)} cannot be opened, so any reports there are left out."
        notices.append(Notice("unreadable-report", f"{message} Check the permissions."))
    named_otherwise = {*locked, *(folder for path in broken for folder in path.parents)}
    if passed_over := [text for text in empty if absolute(text) not in named_otherwise]:
        notices.append(
            Notice("no-reports", f"Passed over {some(passed_over)}: no report is there.")
        )
    if later := _later_recordings(inputs, distinct.values()):
        message = f"Left out {some(later)}, which `record` made later. To analyse one, give it"
        notices.append(Notice("several-captures", f"{message} as --input."))
    recordings = _by_recording(_without_merged(list(distinct.values())))
    labels = _labels([forms[0] for forms in recordings])
    sources = [
        Source(_stem(forms[0]), label, tuple(forms)) for forms, label in zip(recordings, labels)
    ]
    return sources, notices
