"""Walk through users' folders, which may be locked, or hold links that lead in circles."""

import glob
import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path


def real(path: Path) -> Path:
    """Resolve a path's symbolic links. Unlike `Path.resolve`, this puts up with a loop of them."""
    return Path(os.path.realpath(path))


def is_broken_link(path: Path) -> bool:
    """Say whether a path is a symbolic link that leads to nothing, or to itself."""
    return os.path.islink(path) and not os.path.exists(path)


def walk(top: Path, goes_below: Callable[[Path], bool] = lambda _: True) -> Iterator[Path]:
    """Yield a folder and those below it, nearest first, and each once wherever links lead.

    `goes_below` is asked once a folder has been yielded. Hidden folders are passed over, and so are
    links back up, which would take in the folder's neighbours.
    """
    seen = {real(top), *real(top).parents}
    waiting = deque([top])
    while waiting:
        folder = waiting.popleft()
        yield folder
        if not goes_below(folder):
            continue
        inside = map(Path, glob.glob(os.path.join(glob.escape(str(folder)), "*", "")))
        for path in sorted(inside, key=lambda path: (os.path.islink(path), path)):
            if real(path) not in seen:
                seen.add(real(path))
                waiting.append(path)


def matching(pattern: str) -> list[Path]:
    """List the paths that a glob matches. `**` is any depth of folders, but follows no loop."""
    parts = Path(pattern).parts
    if "**" not in parts:
        return list(map(Path, glob.glob(pattern)))
    position = parts.index("**")
    below = parts[position + 1 :] or ("*",)
    return [
        match
        for top in matching(str(Path(*parts[:position])))
        for folder in walk(top)
        for match in matching(os.path.join(glob.escape(str(folder)), *below))
    ]
