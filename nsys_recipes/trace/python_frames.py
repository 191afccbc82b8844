"""Pick the Python frames that say where a program is.

A frame is named as PyTorch's profiler names it: "train.py(39): log_weights". Most frames of a stack
lie in PyTorch, NumPy or Python's own library, and would tell the program's owner nothing.
"""

import re
import sys

_LIBRARIES = frozenset(
    (*sys.stdlib_module_names, "torch", "numpy", "scipy", "pandas", "triton", "PIL", "nvtx")
)

# A file's first folder, or else its stem.
_FRAME = re.compile(r"(?P<package>[^/\\.(<]*)[^<]*\(\d+\): ")

# These are in libraries too, but show what the host is doing.
IN_THE_LOADER = re.compile(r"torch/utils/data/dataloader\.py\(\d+\): __next__")
COLLECTS_GARBAGE = re.compile(r"<built-in function collect>")


def is_of_the_program(frame: str) -> bool:
    """Say whether a frame is in the user's code or framework, rather than in a library below."""
    found = _FRAME.match(frame)
    return found is not None and found["package"] not in _LIBRARIES


def shows_an_activity(frame: str) -> bool:
    """Say whether a library's frame shows that the host loads data or collects garbage."""
    return bool(IN_THE_LOADER.match(frame) or COLLECTS_GARBAGE.match(frame))
