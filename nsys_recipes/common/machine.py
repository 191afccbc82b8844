"""Helpers that hide the differences between Linux, macOS and Windows, and a missing home folder."""

import ctypes
import math
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from .errors import RecipeError

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_MOST_KEPT_BYTES = 2**30


def home() -> Path | None:
    """Return the user's home folder.

    It is None in a container whose user has neither HOME nor an entry among the system's users.
    """
    found = os.path.expanduser("~")
    return None if found == "~" or os.environ.get("HOME") == "" else Path(found)


def expand_user(path: str | os.PathLike[str]) -> str:
    """Replace a leading `~` by the home folder.

    Without one, fail rather than take `~` as a name.
    """
    if Path(path).parts[:1] == ("~",) and home() is None:
        raise RecipeError(f"{path}: there is no home folder for ~. Set HOME, or give a full path.")
    return os.path.expanduser(path)


def absolute(path: str) -> Path:
    """Make a typed path absolute, without `~` and `..`. Symbolic links are not resolved."""
    return Path(os.path.abspath(expand_user(path)))


def users_folder(variable: str, within_home: str, on_windows: str) -> Path | None:
    """Return this package's folder for the user's cache or data, or None without a home folder.

    It lies in the folder that the XDG `variable` names, or else in the system's usual one. A
    relative value does not count, as the XDG standard says.
    """
    given = Path(os.path.expanduser(os.environ.get(variable, "")))
    if given.is_absolute():
        return given / "nsys-recipes"
    if sys.platform == "win32" and (local := os.environ.get("LOCALAPPDATA")):
        return Path(local, "nsys-recipes", on_windows)
    own = home()
    return own and own / within_home / "nsys-recipes"


def user_id() -> int | None:
    """Return the user's ID, or None on Windows, where each user has their own temporary folder."""
    return os.getuid() if hasattr(os, "getuid") else None


def memory_bytes() -> float:
    """Return this node's physical memory, or infinity where the system does not tell."""
    if sys.platform == "win32":
        import psutil

        return float(psutil.virtual_memory().total)
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        return math.inf


def keep_freed_memory() -> None:
    """Make glibc reuse freed memory, and not return each large array's pages to the system.

    Otherwise the next array must fault in new pages, which takes a sixth of a run. The setting
    holds for the whole process, so it is for the command, and not for the library. Arrow uses that
    memory too, if pyarrow is imported after this call.
    """
    if sys.platform == "linux" and (set_option := getattr(ctypes.CDLL(None), "mallopt", None)):
        set_option(_M_MMAP_MAX, 0)
        set_option(_M_TRIM_THRESHOLD, _MOST_KEPT_BYTES)
        set_option(_M_ARENA_MAX, 1)  # so that threads share it
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def release_freed_memory() -> None:
    """Make glibc return the pages that it kept. Python's objects cannot reuse them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def is_running(pid: int) -> bool:
    """Say whether a process with this ID exists on this node."""
    if sys.platform == "win32":  # where signal 0 is Ctrl-C
        import psutil

        return bool(psutil.pid_exists(pid))
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # it is another user's
        pass
    return True


def command_line(words: Iterable[str | Path]) -> str:
    """Join words into a command, quoted for this system's shell so that a user can paste it."""
    texts = list(map(str, words))
    if sys.platform != "win32":
        return shlex.join(texts)
    # To Windows's shells, `>` is a redirection, which `list2cmdline` does not know.
    return " ".join(
        f'"{text}"' if ">" in text else subprocess.list2cmdline([text]) for text in texts
    )
