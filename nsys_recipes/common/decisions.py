"""Comparisons with a threshold that --verbose logs, with the value and the limit.

    with deciding("steps of rank3.sqlite"):
        if at_least("share of the launches inside the range train_step", 0.97, 0.6): ...

This logs "steps of rank3.sqlite: share of the launches inside the range train_step is 0.97, at
least 0.6? yes". Outside `deciding`, or without --verbose, these functions only compare.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Sink = Callable[[str], None]

_LEAST_WITHOUT_DECIMALS = 1000

_sink: ContextVar[Sink | None] = ContextVar("sink", default=None)


class _Subject(NamedTuple):
    """What is being decided, and the lines already logged about it."""

    name: str
    logged: set[str]  # several rules can make the same comparison, and it is logged once


_subject: ContextVar[_Subject | None] = ContextVar("subject", default=None)


@contextmanager
def _set_to(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def logging_to(sink: Sink | None) -> Iterator[None]:
    """Give each line that is logged within the block to `sink`. None logs nothing."""
    with _set_to(_sink, sink):
        yield


@contextmanager
def deciding(subject: str | None) -> Iterator[None]:
    """Name what the comparisons within the block are about. None keeps them out of the log."""
    with _set_to(_subject, _Subject(subject, set()) if subject else None):
        yield


@contextmanager
def turning_to(part: str) -> Iterator[None]:
    """Narrow the present subject to one part of it, such as one of several candidates."""
    subject = _subject.get()
    with deciding(subject and f"{subject.name}, {part}"):
        yield


def are_logged() -> bool:
    """Say whether --verbose is on."""
    return _sink.get() is not None


def log(lines: Iterable[str]) -> None:
    """Log whole lines, each of them once."""
    if sink := _sink.get():
        for line in dict.fromkeys(lines):
            sink(line)


def note(text: str) -> None:
    """Log something about the present subject that is no comparison, such as the outcome."""
    subject = _subject.get()
    if subject and are_logged() and text not in subject.logged:
        subject.logged.add(text)
        log([f"{subject.name}: {text}"])


def _number(value: float) -> str:
    return f"{value:.4g}" if abs(value) < _LEAST_WITHOUT_DECIMALS else f"{value:,.0f}"


def _compare(
    what: str, value: float, limit: float, test: Callable[[Any, Any], Any], words: str
) -> bool:
    holds = bool(test(value, limit))
    if are_logged():
        note(f"{what} is {_number(value)}, {words} {_number(limit)}? {'yes' if holds else 'no'}")
    return holds


def at_least(what: str, value: float, limit: float) -> bool:
    """Return `value >= limit`. `what` says in words what the value is."""
    return _compare(what, value, limit, operator.ge, "at least")


def at_most(what: str, value: float, limit: float) -> bool:
    """Return `value <= limit`. `what` says in words what the value is."""
    return _compare(what, value, limit, operator.le, "at most")


def above(what: str, value: float, limit: float) -> bool:
    """Return `value > limit`. `what` says in words what the value is."""
    return _compare(what, value, limit, operator.gt, "above")


def below(what: str, value: float, limit: float) -> bool:
    """Return `value < limit`. `what` says in words what the value is."""
    return _compare(what, value, limit, operator.lt, "below")


@dataclass(frozen=True)
class Collected(Generic[Answer]):
    """A task's answer, with the lines that it logged."""

    answer: Answer
    lines: list[str]


def collected(task: Callable[[Item], Answer], is_logged: bool, item: Item) -> Collected[Answer]:
    """Run a task and keep its lines, so that a worker can send them to the user's terminal."""
    lines: list[str] = []
    with logging_to(lines.append if is_logged else None), deciding(None):
        return Collected(task(item), lines)
