"""What a user has added to a bundle. It moves into the bundle that replaces that one."""

import hashlib
import itertools
import json
from pathlib import Path

from ..loading import MANIFEST_ENDING, listed_files, manifest_entry

# In the manifest: the digest of the notebook's cells as they were written.
CELLS_KEY = "NotebookCells"

# What is taken to be generated in a bundle that does not list its files, as the predecessor's.
_GENERATED_ENDINGS = (".parquet", ".csv", ".py")


def digest_of_cells(notebook: Path) -> str | None:
    """Of their sources, so running and saving it changes nothing. None if it is no notebook."""
    try:
        sources = ["".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return hashlib.sha256(json.dumps(list(filter(None, sources))).encode()).hexdigest()


def _is_edited(notebook: Path, digest: object) -> bool:
    """An earlier release noted no digest. It wrote one line, and Jupyter saves many."""
    if digest is None:
        return b"\n" in notebook.read_bytes()
    return digest_of_cells(notebook) != digest


def edited_notebooks(bundle: Path) -> list[Path]:
    """The bundle's own notebook, if a user has changed its cells."""
    listed, digest = listed_files(bundle) or set(), manifest_entry(bundle, CELLS_KEY)
    own = (path for path in bundle.glob("*.ipynb") if path.name in listed and path.is_file())
    return [path for path in own if _is_edited(path, digest)]


def _users_files(bundle: Path) -> list[Path]:
    ours = listed_files(bundle)
    if ours is None:
        ours = {path.name for path in bundle.iterdir() if path.name.endswith(_GENERATED_ENDINGS)}
    paths = (path for path in bundle.iterdir() if not path.name.endswith(MANIFEST_ENDING))
    return [path for path in paths if path.name not in ours] + edited_notebooks(bundle)


def kept_names(bundle: Path, generated: set[str]) -> dict[Path, str]:
    """The name of each of the user's files beside those `generated`: its own, if that is free."""
    names = {path: path.name for path in _users_files(bundle)}
    for path in [path for path in names if path.name in generated]:
        prefixes = itertools.chain(["previous-"], map("previous-{}-".format, itertools.count(2)))
        taken = {*generated, *names.values()}
        names[path] = next(name for prefix in prefixes if (name := prefix + path.name) not in taken)
    return names
