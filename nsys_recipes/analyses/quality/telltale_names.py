"""The words that suggest communication in a kernel's name, and the pattern that would select it."""

import re
from functools import lru_cache

from ...common.symbols import qualified, readable
from ...label.kernels.kernel_names import functor_of

# Each must be a whole word, so that small_reduce is no all-reduce and a hash holds no a2a. Gather,
# scatter, reduce, broadcast, dispatch and combine alone are all common among compute kernels.
_WORDS = re.compile(
    r"(?<![a-z0-9])"
    r"(all_?(reduce|gather|to_?all|2_?all)v?|reduce_?scatterv?|a2a|p2p|send_?recv|(two_?|2)shot"
    r"|(nv|roc)shmemi?|multimem|mnnvl|nvls|lamport|rdma|[nr]ccl|cross_device|(to|from)_peers?)"
    r"(?![a-z0-9])"
)

# A namespace says less: an all-reduce's also holds the norm that follows it. These are libraries.
_LIBRARIES = re.compile(r"\b(nv|roc)shmem")

# Inductor and XLA name their fused kernels after the operations around them too.
_NAMED_BY_A_COMPILER = re.compile(r"triton_(poi|red|per|spl|tem|for)_|(input|loop|wrapped)_")

# A function and two functors. Each further word multiplies the time that a failing search takes.
_MOST_WORDS_OF_A_PATTERN = 3

_BETWEEN_CAMEL_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])")


@lru_cache(maxsize=65536)  # all ranks that a worker reads have much the same names
def telltale_word(name: str) -> str:
    """Return the word in a kernel's full name that suggests communication, or ""."""
    namespaces, _, function = qualified(readable(name)).rpartition("::")
    if _NAMED_BY_A_COMPILER.match(function):
        return ""
    words = _BETWEEN_CAMEL_WORDS.sub("_", f"{function} {functor_of(name)}").lower()
    found = _WORDS.search(words) or _LIBRARIES.search(namespaces)
    return found[0] if found else ""


def pattern_for(telling_name: str, name: str) -> str:
    """Write a value for --comm-pattern that selects a kernel, given also by its full name.

    It has no character that a shell would change between double quotes. The result is "" if the
    name has no word to select it by.
    """
    words = re.findall(r"\w+", telling_name)[:_MOST_WORDS_OF_A_PATTERN]
    whole_words = ".*".join(rf"\b{word}\b" for word in words)
    is_mangled = not re.search(whole_words, name)  # its words then run into each other
    return ".*".join(words) if is_mangled else whole_words
