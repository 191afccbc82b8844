import gzip
import json
import random
from pathlib import Path

import pyarrow as pa
import pytest
from helpers import GEMM, analyze, codes, messages, states

from nsys_recipes import RecipeError
from nsys_recipes.trace.pytorch import jsonstream, salvage, text

FAULTS = [
    '"name": "a", "args": {"bandwidth": inf}',
    '"name": "a", "args": {"bandwidth": -nan}',
    r'"name": "pkg\models\unet.py(1)"',
    '"name": "C:\\"',
    '"name": "load("w")"',
    '"name": "5" disk"',
    '"name": "x["a}]"]"',
    '"name": "a", "args": {"cut": [1, 2',
    '"name": "a", "args": {"b": 1,}',
    '"name": "a", "ts": "soon"',
    '"name": "a", "ts": NaN',
    '"name": "a", "args": "none"',
]


def trace(faults, indent=None, kernels=30):
    """Each kernel runs for a microsecond. `faults` go before the kernels of those numbers."""
    events = []
    for number in range(kernels + 1):
        if number in faults:
            events.append(f'{{"ph": "X", "cat": "python_function", {faults[number]}}}')
        args = {"grid": [1, 1, 1], "list": [{"name": 1}, {"name": 2}]}
        kernel = {
            "ph": "X",
            "cat": "kernel",
            "name": GEMM,
            "ts": number + 1,
            "dur": 1,
            "args": args,
        }
        if number < kernels:
            events.append(json.dumps(kernel, indent=indent))
    return '{"traceEvents": [\n' + ",\n".join(events) + '\n], "distributedInfo": {"rank": 4}}'


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("place", [0, 12, 30])
def test_a_malformed_event_is_skipped_and_its_place_given(fault, place):
    content = trace({place: fault})
    Path("t.json").write_bytes(content.encode())
    result = analyze("t.json")
    assert states(result, 4) == {"compute": 30_000}
    byte = content.index('{"ph": "X", "cat": "python_function"')
    (message,) = messages(result, "bad-events")
    assert f"t.json has a malformed event at line {place + 2} (byte {byte:,})" in message


@pytest.mark.parametrize("seed", range(40))
def test_several_at_any_place_among_the_chunks(seed, monkeypatch):
    dice = random.Random(seed)
    chunk = dice.choice([300, 1000, 2**20])
    for module in (text, jsonstream):
        monkeypatch.setattr(module, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(salvage, "_LOOK_AHEAD", 400)
    faults = {place: dice.choice(FAULTS) for place in dice.sample(range(31), dice.randint(2, 9))}
    Path("t.json.gz").write_bytes(gzip.compress(trace(faults, dice.choice([None, 1])).encode()))
    result = analyze("t.json.gz")
    assert states(result, 4) == {"compute": 30_000}
    assert f"has {len(faults)} malformed events" in messages(result, "bad-events")[0]


def test_a_file_that_is_also_cut_short_is_refused():
    whole = trace({3: FAULTS[5]}, kernels=5)
    for length in range(whole.index("disk"), len(whole) - 1, 7):
        Path("t.json").write_text(whole[:length])
        with pytest.raises(RecipeError, match=r"t\.json: .*Export the trace again"):
            analyze("t.json")


def test_a_windows_path_in_the_header():
    Path("t.json").write_text(trace({})[:-1] + r', "traceName": "C:\Users\me\t.json"}')
    result = analyze("t.json")
    assert states(result, 4) == {"compute": 30_000} and "bad-events" not in codes(result)


def test_zstd():
    Path("in").mkdir()
    whole = pa.compress(trace({}).encode(), "zstd", asbytes=True)
    Path("in/t.json.zst").write_bytes(whole)
    assert states(analyze("in"), 4) == {"compute": 30_000}
    for content, cause in ((whole[:-20], "cut short"), (whole[:4] + b"\xff" * 99, "not valid")):
        Path("in/t.json.zst").write_bytes(content)
        with pytest.raises(RecipeError, match=rf"t\.json\.zst: .*{cause}"):
            analyze("in")
