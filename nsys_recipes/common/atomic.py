"""Write a file or folder so that it appears whole or not at all.

It is built as a *draft*, under a temporary name beside its target, and then renamed. A reader never
sees half of it, two writers do not mix, and a file that a package manager hard-linked is not edited
in place.
"""

import os
import re
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .machine import is_running

# A pattern for the random end of a draft's name, to recognise what a killed run left.
DRAFT_ENDING = "[0-9a-f]{8}"

# Windows renames nothing that is open, and its virus scanner opens each new file briefly.
_PAUSES_SECONDS = (0.05, 0.2, 0.5, 1) if sys.platform == "win32" else ()


def rename(source: Path, target: Path) -> Path:
    """Rename `source` to `target` in the same way on all systems, and return the new path.

    This replaces a file or an empty folder, and fails on a folder with content.
    """
    if source.is_dir():
        with suppress(OSError):
            target.rmdir()
    for seconds in () if target.is_dir() else _PAUSES_SECONDS:
        with suppress(PermissionError):
            return source.replace(target)
        time.sleep(seconds)
    return source.replace(target)


class Draft:
    """A temporary path in `folder`. Whatever is still there when the `with` block ends is removed.

    Use this where the final name is only known at the end, and `written_whole` otherwise.
    """

    def __init__(self, folder: Path, prefix: str = ".partial-") -> None:
        self.path = folder / f"{prefix}{os.urandom(4).hex()}"

    @classmethod
    def signed(cls, folder: Path, prefix: str) -> "Draft":
        """Make a draft whose name has this node's hostname and this PID, for `remove_orphans`."""
        return cls(folder, f"{prefix}{socket.gethostname()}-{os.getpid()}-")

    def publish(self, target: Path) -> Path:
        """Move the draft to its final path, as `rename` does."""
        return rename(self.path, target)

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *_: object) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            with suppress(OSError):
                self.path.unlink()


def remove_orphans(folder: Path, prefix: str) -> None:
    """Remove the signed drafts that killed runs left in a folder.

    Only this node's are removed, as we cannot tell whether a process on another node is gone.
    """
    of_this_node = re.escape(prefix + socket.gethostname())
    draft_name = re.compile(rf"{of_this_node}-([0-9]{{1,9}})-{DRAFT_ENDING}")
    for path in folder.iterdir():
        found = draft_name.fullmatch(path.name)
        if found and not is_running(int(found[1])):
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def written_whole(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder. It becomes `target` if all goes well."""
    with Draft(target.parent) as draft:
        yield draft.path
        draft.publish(target)
