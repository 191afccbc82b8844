"""What `Result.what_if` and `Result.plan` give: a dict and a list that Jupyter shows as tables."""

from collections.abc import Iterable
from typing import Any

from ..bundle.summary import WhatIf
from ..common.records import from_json
from .elements import View, flatten
from .html import mime_bundle
from .sheets.prediction import of_plans, of_scenarios


def _records(entries: Iterable[Any]) -> list[WhatIf]:
    return [from_json(WhatIf, entry) for entry in entries]


class _Tabulated:
    def _views(self) -> list[View]:
        raise NotImplementedError

    def _repr_html_(self) -> str | None:
        """Render the table for Jupyter. If code has taken the entries apart, it shows them raw."""
        try:
            views = flatten(self._views())
        except (TypeError, AttributeError):
            return None
        return "".join(mime_bundle(view)["text/html"] for view in views) or None


class Prediction(_Tabulated, dict[str, Any]):
    """An entry like those of `summary["what_if"]`."""

    def _views(self) -> list[View]:
        return of_scenarios(_records([self]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it as a plain dict, which can be read without this code."""
        return dict, (dict(self),)


class Plans(_Tabulated, list[dict[str, Any]]):
    """Entries like those of `summary["plans"]`."""

    def _views(self) -> list[View]:
        return of_plans(_records(self))

    def __getitem__(self, key: Any) -> Any:
        picked = super().__getitem__(key)
        return Plans(picked) if isinstance(key, slice) else picked

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it as a plain list, which can be read without this code."""
        return list, (list(self),)


def tabulated(thing: Any) -> Any:
    """Convert plans, a prediction or a list of predictions to views. Anything else stays."""
    if isinstance(thing, _Tabulated):
        return thing._views()
    if isinstance(thing, list) and thing and all(isinstance(each, Prediction) for each in thing):
        return of_scenarios(_records(thing))
    return thing
