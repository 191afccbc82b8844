"""The locations of the files that this package ships."""

from pathlib import Path

ENGINE = Path(__file__).resolve().parent.parent


def shipped(name: str) -> Path:
    """Return the path of the folder `recipes`, `lib` or `notebooks`.

    They are inside the package once it is installed, and beside it in a checkout.
    """
    inside = ENGINE / "_shipped" / name
    return inside if inside.is_dir() else ENGINE.parent / name
