"""Write a file or folder so that it appears whole or not at all.

It is built under a temporary name beside its place, and then renamed. A reader never sees half of
it, two writers do not mix, and a file that a package manager hard-linked is not edited in place.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# What follows the prefix in a draft's name, for those who clean up after a killed run.
DRAFT_ENDING = "[0-9a-f]{8}"


class Draft:
    """A temporary name in `folder`. What is still under it when the `with` block ends is removed.

    Use this where the final name is only known at the end, and `written_whole` otherwise.
    """

    def __init__(self, folder: Path, prefix: str = ".partial-") -> None:
        self.path = folder / f"{prefix}{os.urandom(4).hex()}"

    def publish(self, target: Path) -> Path:
        """Give the draft its name. That replaces a file, but fails on a folder with content."""
        return self.path.replace(target)

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *_: object) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path, ignore_errors=True)
        else:
            with suppress(OSError):
                self.path.unlink()


@contextmanager
def written_whole(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder. It becomes `target` if all goes well."""
    with Draft(target.parent) as draft:
        yield draft.path
        draft.publish(target)
