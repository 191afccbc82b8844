"""Turn a range's name into a part of a path, in which repeated layers and steps read alike."""

import re
from functools import lru_cache

from ...common.text import shorten
from ...common.vocabulary import PATH_SEPARATOR

_LONGEST_NAME = 100

# XLA writes Thunk:#name=jit(step)/transpose(jvp(mlp))/dot_general,hlo_op=custom-call.7#.
_XLA = re.compile(r"(?P<kind>\w+):#(?P<fields>.*)#")
_XLA_FIELD = re.compile(r"(?:^|,)(name|hlo_op|hlo_module)=(.*?)(?=,\w+=|$)")
_DIFFERENTIATED = re.compile(r"(?:transpose|jvp)\((.*)\)")

# vLLM puts a step's sizes in brackets, and Inductor names a graph by a hash that differs
# between ranks.
_SIZES_OF_A_STEP = re.compile(r"(?<=\d)\(sq\w*\)")
_HASH = re.compile(r"\b[a-z0-9]{32,}\b")

# A number that stands apart counts something. One within a word (fc1, Conv2d) is part of a name,
# unless that word is of a thing that repeats.
_COUNTER = re.compile(
    r"(?<![A-Za-z\d])\d+(?:\.\d+)?(?![A-Za-z\d])"
    r"|(?P<word>layers?|blocks?|steps?|iter|iteration|batch|expert|chunk)\d+",
    re.IGNORECASE,
)

# A number that tells modules apart: `layers.3`, `Block 3`, `net.0`.
_MODULE_NUMBER = re.compile(
    r"(?:(?:layer|block|expert)s?[._ \[]?|[a-z]\.)\d+(?:\.\d+)?", re.IGNORECASE
)
# A numbered layer, or whichever module FSDP names.
_LAYER = re.compile(
    r"[\w.]{0,60}?(?:layers?|blocks?|\bh)[._ ]?\d+"
    r"|(?<=^FSDP::)\w+ (?:\((?P<module>.+)\)|for (?P<next>.+))",
    re.IGNORECASE,
)


def _folded(name: str, keeps_layers: bool) -> str:
    """Replace a name's counters and hashes by `*`, and make it fit to be a part of a path."""
    name = _HASH.sub("*", _SIZES_OF_A_STEP.sub("", name))
    kept_ends = {found.end() for found in _MODULE_NUMBER.finditer(name)} if keeps_layers else set()

    def fold(counter: re.Match[str]) -> str:
        return counter[0] if counter.end() in kept_ends else f"{counter['word'] or ''}*"

    name = _COUNTER.sub(fold, name)
    return shorten(name.replace(PATH_SEPARATOR, "/").strip(" /"), _LONGEST_NAME) or "unnamed"


def _without_differentiation(scope: str) -> str:
    """Strip JAX's jvp(...) and transpose(...) from a scope's name.

    A backward scope is named after its forward one, so both then have the same name.
    """
    while found := _DIFFERENTIATED.fullmatch(scope):
        scope = found[1]
    return scope


def _scopes(name: str) -> list[str]:
    """Split the name of an XLA range into JAX's scopes. Any other name is returned whole."""
    found = _XLA.fullmatch(name)
    if not found:
        return [name]
    fields = dict(_XLA_FIELD.findall(found["fields"]))
    scopes = list(filter(None, map(_without_differentiation, fields.get("name", "").split("/"))))
    if found["kind"] == "Thunk" and scopes:
        return scopes
    instruction = fields.get("hlo_op", "").partition(".")[0]
    return [instruction or fields.get("hlo_module") or found["kind"]]


@lru_cache(maxsize=65536)  # all ranks that a worker reads have much the same names
def path_of(name: str, keeps_layers: bool = False) -> str:
    """Return what a range of that name adds to the path of the range around it.

    Counters become `*`, so `step 7` is `step *`. With `keeps_layers`, `layers.3` keeps its number.
    """
    return PATH_SEPARATOR.join(_folded(scope, keeps_layers) for scope in _scopes(name))


def layer_of(name: str) -> str:
    """Return the layer that a range's name mentions, with its number, or "".

    For `FSDP::all_gather (layers.3)`, that is `layers.3`.
    """
    found = _LAYER.search(" ".join(_scopes(name)))
    return shorten(found["module"] or found["next"] or found[0], _LONGEST_NAME) if found else ""
