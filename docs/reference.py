"""Write the reference at the end of bundle.md from the schema. A test checks that it is current.

python -m docs.reference
"""

import typing
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from nsys_recipes.bundle.events import EVENTS
from nsys_recipes.bundle.schema import FIRST_RELEASE, Column, Table
from nsys_recipes.bundle.summary import ComparisonSummary, Summary
from nsys_recipes.bundle.tables import FIGURES, SUMS, ComparisonTables, RunTables, declared
from nsys_recipes.common.vocabulary import ROLES

PAGE = Path(__file__).with_name("bundle.md")
_MARK = "<!-- The rest is written by `python -m docs.reference`. -->\n"

# Columns that several tables have are described once.
_SHARED = {"figures": FIGURES, "sums": SUMS}


def _added(since: str) -> str:
    return "" if since == FIRST_RELEASE else f" (since {since})"


def _markdown_table(heading: str, columns: Iterable[Column]) -> str:
    """The columns of all roles stand in one row."""
    rows = [f"| {heading} | Unit | Meaning |", "|---|---|---|"]
    for column in columns:
        prefix, _, rest = column.name.partition("_")
        name = f"ROLE_{rest}" if prefix in ROLES and rest else column.name
        rows.append(f"| `{name}` | {column.unit} | {column.meaning}{_added(column.since)} |")
    return "\n".join(dict.fromkeys(rows))


def _record_within(hint: Any) -> Any:
    """The record in a type such as `tuple[Finding, ...] | None`, if there is one."""
    if is_dataclass(hint):
        return hint
    return next(filter(None, map(_record_within, typing.get_args(hint))), None)


def _keys(record: Any, path: str, described: dict[type, str]) -> Iterator[Column]:
    """A record's keys, each followed by those inside it. `described` has the records so far."""
    hints = typing.get_type_hints(record)
    for field in fields(record):
        about = field.metadata
        key = Column(path + field.name, "", about["unit"], about["meaning"], about["since"])
        inner = _record_within(hints[field.name])
        if inner in described:
            yield key._replace(meaning=f"{key.meaning}, as in `{described[inner]}`")
            continue
        yield key
        if inner:
            described[inner] = key.name
            yield from _keys(inner, f"{key.name}.", described)


def _tables(tables: Iterable[Table]) -> Iterator[str]:
    for table in tables:
        shared = [name for name, group in _SHARED.items() if set(group) <= set(table.columns)]
        in_shared = {column for name in shared for column in _SHARED[name]}
        also = [f"the [{name}](#{name})" for name in shared]
        also += filter(None, [table.more_columns])
        further = f" Further columns: {', '.join(also)}." if also else ""
        yield f"### `{table.name}`"
        yield f"A row per {table.row}{_added(table.since)}.{further}"
        yield _markdown_table("Column", (each for each in table.columns if each not in in_shared))


def _reference() -> Iterator[str]:
    yield "## summary.json"
    yield _markdown_table("Key", _keys(Summary, "", {}))
    yield "## The tables of a run"
    yield from _tables([*declared(RunTables), EVENTS])
    for name, columns in _SHARED.items():
        yield f"### {name.capitalize()}"
        yield _markdown_table("Column", columns)
    yield "## performance.json"
    yield _markdown_table("Key", _keys(ComparisonSummary, "", {}))
    yield "## The tables of a comparison"
    yield from _tables(declared(ComparisonTables))


def current_page() -> str:
    """What bundle.md should say."""
    by_hand, _ = PAGE.read_text().split(_MARK)
    return by_hand + _MARK + "\n" + "\n\n".join(_reference()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page())
