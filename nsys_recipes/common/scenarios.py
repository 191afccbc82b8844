"""The language of --what-if: changes joined by commas, as in "no-straggler=5,gemm=0.8"."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from . import parsing
from .errors import RecipeError
from .text import number_list
from .vocabulary import CLASSES, PARALLELISMS, ROLES, SCHEDULE_TITLES

# What a factor can apply to.
ROLE, CLASS, KERNEL, HOST = "role", "class", "kernel", "host"

# The fixes that a scenario can name, in the order in which they are applied.
FIXES = (
    BALANCE_DATA := "balance-data",
    BALANCE_EXPERTS := "balance-experts",
    REDUCE_ONCE := "reduce-once",
    OVERLAP_GRADIENTS := "overlap-gradients",
    OVERLAP_PARAMETERS := "overlap-parameters",
)

_NO_STRAGGLER, _MICRO_BATCHES, _BALANCE = "no-straggler", "micro-batches", "balance-stages"
_LAYERS = "layers"
_OF_THE_SETUP = _SCHEDULE, _CHUNKS, _LAYOUT, _RECOMPUTE = (
    "schedule",
    "chunks",
    "layout",
    "recompute",
)
_COMPUTE_CLASSES = tuple(name for name in CLASSES if name != "communication")
_SUBJECTS = (HOST, "compute", *ROLES, *CLASSES)
_KEYS = (_NO_STRAGGLER, _MICRO_BATCHES, _BALANCE, _LAYERS, *_OF_THE_SETUP, *FIXES, *_SUBJECTS)
FORMS = (
    "schedule=zbv, chunks=2, layout=tp2-pp4-dp2, recompute=full, "
    f"no-straggler=RANKS, micro-batches=N, balance-stages, layers=3,4,4,3, {', '.join(FIXES)}, "
    "or a factor on a duration: tp=0.5, gemm=0.8, kernel:REGEX=0.5, host=0"
)

# Beyond these, a number is a slip of the hand.
_MOST_MICRO_BATCHES = 4096
_MOST_CHUNKS = 64
_LARGEST_FACTOR = 1000
_MOST_RANKS = 10**6

# A pattern may hold commas and equals signs, and a list of ranks commas.
_CHANGE = re.compile(
    r"\s*(?P<key>kernel:.*?(?==[^=,]*(?:,|$))|[^=,]*)"
    r"(?:=(?P<value>[^,]*(?:,\s*[0-9][^,]*)*))?(?:,|$)",
    re.IGNORECASE | re.DOTALL,
)
_RANKS = re.compile(r"([0-9]{1,7})(?:-([0-9]{1,7}))?")
_SIZE = re.compile(rf"({'|'.join(PARALLELISMS)}) ?([1-9][0-9]{{0,5}})")

# What torchtitan and Megatron's users call the schedules, without hyphens and underscores.
_OTHER_SCHEDULE_NAMES = {"interleaved1f1b": "interleaved", "zbvzerobubble": "zbv"}


class Factor(NamedTuple):
    """A change that multiplies the durations of some kind of work by `value`."""

    on: str  # ROLE, CLASS, KERNEL or HOST
    names: tuple[str, ...]  # roles, classes, or one regular expression
    value: float


class Scenario(NamedTuple):
    """A set of changes whose joint effect on the step time is to be predicted."""

    text: str = ""  # as typed
    factors: tuple[Factor, ...] = ()
    # The ranks to make as fast as their peers. Empty stands for the stragglers that were found.
    fixed_ranks: tuple[int, ...] | None = None
    micro_batches: int | None = None
    balances: bool = False  # whether to balance the pipeline's stages
    layers: tuple[int, ...] | None = None  # the number of layers on each stage
    fixes: tuple[str, ...] = ()  # of FIXES
    schedule: str | None = None  # a key of SCHEDULE_TITLES
    chunks: int | None = None
    layout: tuple[tuple[str, int], ...] | None = None  # roles with their sizes
    recomputes: bool | None = None

    @property
    def changes_the_setup(self) -> bool:
        """Whether it names a schedule, chunks, a layout or recomputation."""
        named = (self.schedule, self.chunks, self.layout, self.recomputes)
        return any(each is not None for each in named)

    @property
    def needs_model(self) -> bool:
        """Whether it changes which passes run where, and not only durations."""
        return bool(self.balances or self.layers or self.micro_batches or self.changes_the_setup)


def _changes(text: str) -> Iterator[tuple[str, str | None]]:
    """Split a scenario into its changes, each a key and its value or None."""
    for found in _CHANGE.finditer(text):
        key, value = found["key"].strip(), found["value"]
        if key.lower().startswith(f"{KERNEL}:"):
            yield KERNEL + key[len(KERNEL) :], value
        elif key or value is not None:
            yield key.lower().replace("_", "-"), value


def _ranks(value: str | None) -> tuple[int, ...]:
    if value is None:
        return ()
    ranks: set[int] = set()
    for word in re.split(r"[,+\s]+", value.strip()):
        found = _RANKS.fullmatch(word)
        listed = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not 0 < len(listed) <= _MOST_RANKS:
            raise RecipeError(
                f"'{value}' are no ranks. Write {_NO_STRAGGLER}=5, or {_NO_STRAGGLER}=0-3,8."
            )
        ranks.update(listed)
    return tuple(sorted(ranks))


def _count(key: str, value: str | None, most: int, example: int) -> int:
    digits = re.fullmatch(r"\s*[0-9]{1,6}\s*", value or "")
    if not digits or not 0 < int(digits[0]) <= most:
        raise RecipeError(f"{key} needs a count from 1 to {most}, as in {key}={example}.")
    return int(digits[0])


def _schedule(value: str | None) -> str:
    names = {name.replace("-", ""): name for name in SCHEDULE_TITLES} | _OTHER_SCHEDULE_NAMES
    if (name := names.get(re.sub(r"[-_\s]", "", value or "").lower())) is None:
        raise RecipeError(f"{_SCHEDULE} needs one of {', '.join(SCHEDULE_TITLES)}.")
    return name


def _layout(value: str | None) -> tuple[tuple[str, int], ...]:
    text = (value or "").lower()
    sizes = [(role, int(size)) for role, size in _SIZE.findall(text)]
    if not sizes or _SIZE.sub("", text).strip("-_x× ") or len(dict(sizes)) < len(sizes):
        raise RecipeError(
            f"{_LAYOUT} needs each role once with its size, as in {_LAYOUT}=tp2-pp4-dp2. A role "
            "that is left out has the size 1."
        )
    return tuple(sizes)


def _recomputes(value: str | None) -> bool:
    if (word := (value or "").strip().lower()) not in ("full", "none"):
        raise RecipeError(f"{_RECOMPUTE} needs full or none.")
    return word == "full"


def _layers(value: str | None) -> tuple[int, ...]:
    counts = [word.strip() for word in (value or "").split(",")]
    if not all(re.fullmatch("[1-9][0-9]{0,3}", count) for count in counts):
        raise RecipeError(f"{_LAYERS} needs a count for each stage, as in {_LAYERS}=3,4,4,3.")
    return tuple(map(int, counts))


def _subject(key: str) -> tuple[str, tuple[str, ...]]:
    """Return `Factor.on` and `Factor.names` for a key.

    `other` is the role. The kernel class of that name is written `class:other`.
    """
    if key.startswith(f"{KERNEL}:") and (pattern := key.partition(":")[2]):
        return KERNEL, (parsing.pattern(pattern),)
    if key in ROLES:
        return ROLE, (key,)
    if (name := key.removeprefix(f"{CLASS}:")) in _COMPUTE_CLASSES:
        return CLASS, (name,)
    wholes = {
        HOST: (HOST, ()),
        "compute": (CLASS, _COMPUTE_CLASSES),
        "communication": (ROLE, ROLES),
    }
    if key in wholes:
        return wholes[key]
    if _SIZE.match(key):
        raise RecipeError(
            f"'{key}' is not a known change. Join a layout by hyphens: {_LAYOUT}=tp2-pp4-dp2."
        )
    close = difflib.get_close_matches(key, _KEYS, n=1)
    guess = f" Did you mean {close[0]}?" if close else ""
    raise RecipeError(f"'{key}' is not a known change.{guess} Write {FORMS}.")


def _factor(key: str, value: str | None) -> Factor:
    on, names = _subject(key)
    try:
        factor = float(value or "")
    except ValueError:
        factor = -1
    if value and "=" in value:
        raise RecipeError(f"'{key}={value}' has several changes. Separate them by commas.")
    if not 0 <= factor <= _LARGEST_FACTOR:
        raise RecipeError(
            f"{key} needs a factor from 0 to {_LARGEST_FACTOR} on its duration. "
            f"For twice as fast, write {key}=0.5."
        )
    return Factor(on, names, factor)


# The changes that set one field of a scenario: that field, and the parser of its value.
_WITH_A_VALUE: dict[str, tuple[str, Callable[[str | None], Any]]] = {
    _NO_STRAGGLER: ("fixed_ranks", _ranks),
    _MICRO_BATCHES: (
        "micro_batches",
        partial(_count, _MICRO_BATCHES, most=_MOST_MICRO_BATCHES, example=16),
    ),
    _CHUNKS: ("chunks", partial(_count, _CHUNKS, most=_MOST_CHUNKS, example=2)),
    _SCHEDULE: ("schedule", _schedule),
    _LAYOUT: ("layout", _layout),
    _RECOMPUTE: ("recomputes", _recomputes),
    _LAYERS: ("layers", _layers),
}


def scenario(text: str) -> Scenario:
    """Parse a scenario. Raises RecipeError for anything that is mistyped.

    Whether the job has the ranks, roles or kernels that it names is only checked later.
    """
    changes = list(_changes(text))
    if not changes:
        raise RecipeError(f"a scenario is empty. Write {FORMS}.")
    keys = [key for key, _ in changes]
    read = Scenario(text)
    for key, value in changes:
        if keys.count(key) > 1:
            raise RecipeError(f"'{text}' has {key} twice. Put a space between scenarios.")
        if key in _WITH_A_VALUE:
            field, parse = _WITH_A_VALUE[key]
            read = read._replace(**{field: parse(value)})
        elif key not in (_BALANCE, *FIXES):
            read = read._replace(factors=(*read.factors, _factor(key, value)))
        elif value is not None:
            raise RecipeError(f"{key} takes no value.")
        elif key == _BALANCE:
            read = read._replace(balances=True)
        else:
            read = read._replace(fixes=(*read.fixes, key))
    if read.balances and read.layers:
        raise RecipeError(f"'{text}' places the layers twice. Put a space between scenarios.")
    return read


def of_layers(counts: Iterable[int]) -> str:
    """Write the scenario that puts these numbers of layers on the stages: "layers=3,4,4,3"."""
    return f"{_LAYERS}={','.join(map(str, counts))}"


def of_layout(sizes: Mapping[str, int]) -> str:
    """Write the scenario of a layout with these sizes: "layout=tp2-pp4"."""
    return f"{_LAYOUT}={'-'.join(f'{role}{size}' for role, size in sizes.items()) or 'dp1'}"


def of_stragglers(ranks: Collection[int]) -> str:
    """Write the scenario in which these ranks do not straggle: "no-straggler=0-3,8"."""
    return f"{_NO_STRAGGLER}={number_list(ranks, most=len(ranks)).replace(' ', '')}"
