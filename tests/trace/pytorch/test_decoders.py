"""msgspec, Arrow and any number of processes must read the same."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, analyze, assert_same, messages

from nsys_recipes.parallel.pool import Pool
from nsys_recipes.trace.model import Columns
from nsys_recipes.trace.pytorch import jsonstream, text, with_arrow
from nsys_recipes.trace.pytorch.traces import read_traces

REAL = sorted((DATA / "pytorch").rglob("*.json.gz"))[0]


def real_text():
    return gzip.decompress(REAL.read_bytes()).decode()


def rewritten(change=lambda event: None, **style):
    trace = json.loads(real_text())
    for event in trace["traceEvents"]:
        change(event)
    return json.dumps(trace, **style)


def finer_times(event):
    if "dur" in event:
        event["dur"] += 0.0005


def text_for_threads(event):
    event["tid"] = f"thread {event.get('tid')}"


def with_shapes(event):
    if event.get("cat") in ("cpu_op", "user_annotation"):
        event["name"] += " attention"
        event.setdefault("args", {}).update(
            {
                "Input Dims": [[len(event["name"]), 2], [[3], []]],
                "Input type": ["float", "TensorList"],
                "Concrete Inputs": ["", "[1, 2]"],
            }
        )


FORMS = {
    "as written": real_text,
    "finer times": lambda: rewritten(finer_times),
    "text for threads": lambda: rewritten(text_for_threads, separators=(",", ":")),
    "shapes over several lines": lambda: rewritten(with_shapes, indent=1, sort_keys=True),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for module in (text, jsonstream):
        monkeypatch.setattr(module, "CHUNK_BYTES", len(real_text()) // 12)


def fields(trace):
    return {
        name: value.columns() if isinstance(value, Columns) else value
        for name, value in vars(trace).items()
    }


@pytest.mark.parametrize("form", FORMS)
def test_both_decoders_agree(form, monkeypatch):
    pytest.importorskip("msgspec", reason="needs msgspec")
    path = Path("t.json")
    path.write_text(FORMS[form]())
    by_arrow = []
    decode = with_arrow.decode
    monkeypatch.setattr(with_arrow, "decode", lambda *given: by_arrow.append(1) or decode(*given))
    (quick,) = read_traces(path)
    assert len(by_arrow) == 1  # the last event
    monkeypatch.setattr(jsonstream, "is_installed", lambda _: False)
    (slow,) = read_traces(path)
    assert len(by_arrow) > 10 and len(slow.kernels)
    np.testing.assert_equal(fields(quick), fields(slow))


@pytest.mark.parametrize("is_spoilt", [False, True])
def test_one_trace_on_several_processes(is_spoilt, monkeypatch):
    content = real_text()
    if is_spoilt:
        place = content.index('"dur":', len(content) * 2 // 3)
        content = f'{content[:place]}"speed": inf, {content[place:]}'
    Path("t.json.gz").write_bytes(gzip.compress(content.encode()))
    streams = []
    pool_map = Pool.map
    monkeypatch.setattr(Pool, "map", lambda *given: streams.append(1) or pool_map(*given))
    spread = analyze("t.json.gz", mode="concurrent", workers=3, export_dir="one")
    assert len(streams) == 1
    assert_same(spread, analyze("t.json.gz", export_dir="other"))
    assert len(messages(spread, "bad-events")) == is_spoilt
