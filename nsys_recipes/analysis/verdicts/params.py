"""The parameters that a run's folder declares in params.yaml or params.json."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...common.errors import RecipeError
from ...results.result import Result

FILES = ("params.yaml", "params.yml", "params.json")
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**20, 32, 10_000
_SECRET = re.compile(r"secret|passw|credential|(api|access|private)_?key|(^|[._])(token|key|auth)$", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d{1,24}\.?\d{0,24}|\.\d{1,24})([eE][+-]?\d{1,2})?")
_SIZES = {
    "tp": "tp|tensor(_model)?_parallel",
    "pp": "pp|pipeline(_model)?_parallel",
    "dp": "dp|data_parallel",
    "ep": "ep|expert(_model)?_parallel",
    "cp": "cp|context_parallel",
    "world": "world|(n|num)_?gpus|gpus",
}


def _scalar(value: Any) -> Any:
    """YAML 1.1 reads 1e-4 as text, and people quote numbers."""
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        value = float(value) if re.search("[.eE]", value) else int(value)
    if isinstance(value, int) and abs(value) >= 2**63:
        return str(value)
    return value if isinstance(value, (bool, int, float, type(None))) else str(value).strip()


def _flatten(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, (dict, list)) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, f"{name}.{str(key).strip()}".lstrip("."), depth + 1)
    else:
        yield name, _scalar(value)


def _parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    raw = path.read_bytes()
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252")
    if path.suffix == ".json":
        content = json.loads(text)
    else:
        try:
            import yaml
        except ImportError:
            raise ValueError("this Python lacks PyYAML (pip install pyyaml)") from None
        try:
            content = yaml.safe_load(text.replace("\xa0", " ").expandtabs(2)) or {}
        except yaml.YAMLError as error:
            # The full message quotes the line, which may hold a secret.
            line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
            raise ValueError(f"{getattr(error, 'problem', 'it is not YAML')}, line {line}") from None
    if not isinstance(content, dict):
        raise ValueError("it does not map names to values")
    values = {}
    for count, (name, value) in enumerate(_flatten(content) if content else ()):
        if count >= MAX_VALUES:  # YAML's aliases can expand a small file without bound
            raise ValueError(f"it holds more than the limit of {MAX_VALUES:,} values")
        if not _SECRET.search(name):
            values[name] = value
    return values


def read_params(folder: Path) -> dict[str, Any]:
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
    raise RecipeError(f'{path}: {cause}. Write it as plain pairs, such as "tp": 2, or move it away.')


def disagreements(params: dict[str, Any], result: Result) -> Iterator[str]:
    """Only what the trace established can disagree."""
    found = dict(result.layout)
    settled = not (result.ranks["unknown_kernels"].any() or result.ranks["graph_ns"].any())
    for name, value in params.items():
        last = name.rpartition(".")[2].lower().replace("-", "_")
        role = next((r for r, names in _SIZES.items() if re.fullmatch(f"({names})(_size|_degree)?", last)), None)
        if role is None or isinstance(value, bool) or not isinstance(value, (int, float)) or value < 1:
            continue
        if role == "world":
            actual = result.summary["world_size"]
        elif not result.ranks[f"{role}_kernels"].any():
            actual = 1 if settled else None
        elif role not in found and value == 1:
            yield f"{name} is 1, but the trace has {role.upper()} communication"
            continue
        else:
            actual = found.get(role)
        # The gradient group includes CP, which frameworks do not count as DP.
        if actual not in (None, value) and not (role == "dp" and actual == value * found.get("cp", 1)):
            yield f"{name} is {value}, but the trace shows {actual}"
