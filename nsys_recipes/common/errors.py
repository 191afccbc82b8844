"""What goes wrong, in words for the user."""

from typing import NamedTuple


class RecipeError(Exception):
    """Bad input or a refused action. The message names the file, the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"Error: {self}"]


class Unreadable(RecipeError):
    """One report cannot be used; the others may still be."""


class Notice(NamedTuple):
    """A warning: the run goes on, but its user should know."""

    code: str
    message: str
