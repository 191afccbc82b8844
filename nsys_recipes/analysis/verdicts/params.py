"""The parameters that a run's folder declares in params.yaml or params.json."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ...common.errors import RecipeError
from ...results.outcome import RunData
from ...results.summary import Parameter

FILES = ("params.yaml", "params.yml", "params.json")

# Far beyond any real file. YAML's aliases can expand a small one without bound.
MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 10_000

# A larger number does not fit a column of integers.
_INT64_LIMIT = 2**63

_SECRET = re.compile(
    r"secret|passw|credential|(api|access|private)_?key|(^|[._])(token|key|auth)$",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[+-]?(\d{1,24}\.?\d{0,24}|\.\d{1,24})([eE][+-]?\d{1,2})?")

# The names under which people declare a size, which may also end in _size or _degree.
_SIZE_NAMES = {
    "tp": "tp|tensor(_model)?_parallel",
    "pp": "pp|pipeline(_model)?_parallel",
    "dp": "dp|data_parallel",
    "ep": "ep|expert(_model)?_parallel",
    "cp": "cp|context_parallel",
    "world": "world|(n|num)_?gpus|gpus",
}


def _scalar(value: object) -> Parameter:
    """YAML 1.1 reads 1e-4 as text, and people quote numbers."""
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        value = float(value) if re.search("[.eE]", value) else int(value)
    if isinstance(value, int) and abs(value) >= _INT64_LIMIT:
        return str(value)
    if value is None or isinstance(value, (int, float)):
        return value
    return str(value).strip()


def _flatten(value: object, name: str = "", depth: int = 0) -> Iterator[tuple[str, Parameter]]:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, (dict, list)) and value:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            yield from _flatten(item, f"{name}.{str(key).strip()}".lstrip("."), depth + 1)
    else:
        yield name, _scalar(value)


def _decode(raw: bytes) -> str:
    """What is not Unicode most likely comes from Windows."""
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        return raw.decode("cp1252")


def _parse_yaml(text: str) -> object:
    """Pasted text can be indented with tabs or no-break spaces, which YAML refuses."""
    try:
        import yaml
    except ImportError:
        raise ValueError("this Python lacks PyYAML (pip install pyyaml)") from None
    try:
        return yaml.safe_load(text.replace("\xa0", " ").expandtabs(2)) or {}
    except yaml.YAMLError as error:
        # The full message quotes the line, which may hold a secret.
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise ValueError(f"{getattr(error, 'problem', 'it is not YAML')}, line {line}") from None


def _parse(path: Path) -> dict[str, Parameter]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    text = _decode(path.read_bytes())
    content = json.loads(text) if path.suffix == ".json" else _parse_yaml(text)
    if not isinstance(content, dict):
        raise ValueError("it does not map names to values")
    params = {}
    for count, (name, value) in enumerate(_flatten(content) if content else ()):
        if count >= MAX_VALUES:
            raise ValueError(f"it holds more than the limit of {MAX_VALUES:,} values")
        if not _SECRET.search(name):
            params[name] = value
    return params


def read_params(folder: Path) -> dict[str, Parameter]:
    """Nested names are joined with dots. Those that look like secrets are left out."""
    path = next((folder / name for name in FILES if (folder / name).is_file()), None)
    try:
        return _parse(path) if path else {}
    except RecursionError:
        cause = f"it is nested deeper than the limit of {MAX_DEPTH}"
    except json.JSONDecodeError as error:
        cause = f"it is not valid JSON ({error.msg}, line {error.lineno})"
    except (ValueError, OSError) as error:
        cause = str(error)
    raise RecipeError(
        f'{path}: {cause}. Write it as plain pairs, such as "tp": 2, or move it away.'
    )


def _size_named(name: str) -> str | None:
    """The role, or "world", whose size a parameter gives."""
    last = name.rpartition(".")[2].lower().replace("-", "_")
    for role, names in _SIZE_NAMES.items():
        if re.fullmatch(f"({names})(_size|_degree)?", last):
            return role
    return None


def group_size(run: RunData, role: str) -> int | None:
    """As the trace establishes it. It is 1 for a role that has no kernels and cannot be hidden."""
    if run.ranks[f"{role}_kernels"].any():
        return run.record.layout.get(role)
    could_be_hidden = run.ranks["unknown_kernels"].any() or run.ranks["graph_ns"].any()
    return None if could_be_hidden else 1


def _objection(role: str, declared: float, run: RunData) -> str | None:
    """What the trace has against a declared size. Only what it established can disagree."""
    layout = run.record.layout
    if role == "world":
        actual = run.record.world_size
    else:
        actual = group_size(run, role)
        if actual is None and declared == 1 and run.ranks[f"{role}_kernels"].any():
            return f"the trace has {role.upper()} communication"
    # The gradient group includes CP, which frameworks do not count as DP.
    with_cp = declared * layout.get("cp", 1) if role == "dp" else declared
    return None if actual in (None, declared, with_cp) else f"the trace shows {actual}"


def disagreements(params: dict[str, Parameter], run: RunData) -> Iterator[str]:
    """A sentence for each declared size that the trace contradicts."""
    for name, value in params.items():
        role = _size_named(name)
        if role is None or isinstance(value, (bool, str)) or value is None or value < 1:
            continue
        if objection := _objection(role, value, run):
            yield f"{name} is {value}, but {objection}"
