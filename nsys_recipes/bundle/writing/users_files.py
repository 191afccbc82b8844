"""The files that a user added to a bundle or edited. They move into a bundle that replaces it."""

import hashlib
import itertools
import json
from pathlib import Path

from ..loading import MANIFEST_ENDING, listed_files, manifest_entry

# The manifest's key for the digest of the notebook's cells as they were written.
CELLS_KEY = "NotebookCells"

# In a bundle that does not list its files, such as the predecessor's, these count as generated.
_GENERATED_ENDINGS = (".parquet", ".csv", ".py")


def digest_of_cells(notebook: Path) -> str | None:
    """Hash the sources of a notebook's cells, which running and saving it do not change.

    Returns None if the file is no notebook.
    """
    try:
        sources = ["".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return hashlib.sha256(json.dumps(list(filter(None, sources))).encode()).hexdigest()


def _is_edited(notebook: Path, digest: object) -> bool:
    """Say whether a user has changed the notebook since it was written with that digest.

    Bundles of an earlier release have no digest. Their notebook is one line, and Jupyter saves
    many.
    """
    if digest is None:
        return b"\n" in notebook.read_bytes()
    return digest_of_cells(notebook) != digest


def edited_notebooks(bundle: Path) -> list[Path]:
    """List the bundle's own notebook if a user has changed its cells, and otherwise nothing."""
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
    """Choose the name that each of the user's files gets in the bundle that replaces this one.

    A file keeps its name unless that is among the `generated`. Then it gets a prefix, "previous-".
    """
    names = {path: path.name for path in _users_files(bundle)}
    for path in [path for path in names if path.name in generated]:
        prefixes = itertools.chain(["previous-"], map("previous-{}-".format, itertools.count(2)))
        taken = {*generated, *names.values()}
        names[path] = next(name for prefix in prefixes if (name := prefix + path.name) not in taken)
    return names
