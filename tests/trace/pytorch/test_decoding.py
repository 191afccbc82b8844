"""Decoding by templates must give what parsing each event gives, on any number of threads."""

import gzip
import json
import random
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, analyze, assert_same, messages

from nsys_recipes.trace.model import NEVER, Columns
from nsys_recipes.trace.pytorch import jsonstream, text
from nsys_recipes.trace.pytorch.decoding import decode
from nsys_recipes.trace.pytorch.descriptions import describe_event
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


def with_decoys(event):
    """Text that looks like the start of an event, or like a key that is read."""
    event["name"] = f'{event.get("name")} }}, {{"ts": 12, {{ é\\'
    event.setdefault("args", {}).update(ts=5, dur=6, more=[{"ph": 1, "correlation": 7}, {"ph": 2}])
    event["correlation"] = 8


def numbers_as_text(event):
    args = event.get("args", {})
    if "correlation" in args:
        args["correlation"] = random.Random(args["correlation"]).choice([str, float])(
            args["correlation"]
        )
        event["ts"] = str(event["ts"])


FORMS = {
    "as written": real_text,
    "finer times": lambda: rewritten(finer_times),
    "text for threads": lambda: rewritten(text_for_threads, separators=(",", ":")),
    "shapes over several lines": lambda: rewritten(with_shapes, indent=1, sort_keys=True),
    "decoys": lambda: rewritten(with_decoys, ensure_ascii=False),
    "spaces around colons": lambda: rewritten(separators=(" , ", " :  ")),
    "numbers as text": lambda: rewritten(numbers_as_text),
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


def nanoseconds(time):
    return NEVER if time is None else int(round(Decimal(time) * 1000))


@pytest.mark.parametrize("form", FORMS)
def test_columns_are_those_of_parsing_each_event(form):
    path = Path("t.json")
    path.write_text(FORMS[form](), "utf-8")
    batches = list(jsonstream.EventStream(path, lambda events: events, threads=2))
    assert len(batches) > 10

    def column(read):
        return [value for batch in batches for value in read(batch)]

    exact = json.loads(path.read_bytes(), parse_float=Decimal)["traceEvents"]
    for key in ("ts", "dur"):
        expected = [nanoseconds(event.get(key)) for event in exact]
        assert column(lambda batch, key=key: batch.nanoseconds(key)) == expected
    expected = [int(event.get("args", {}).get("correlation", -1)) for event in exact]
    assert column(lambda batch: batch.integers("correlation", absent=-1)) == expected
    events = json.loads(path.read_bytes())["traceEvents"]
    expected = [describe_event(json.dumps(event).encode()) for event in events]
    assert column(lambda batch: map(batch.descriptions.__getitem__, batch.description)) == expected


@pytest.mark.parametrize("seed", range(4))
def test_a_changed_byte_is_refused_or_read_as_json_reads_it(seed):
    chance = random.Random(seed)
    events = chance.sample(json.loads(real_text())["traceEvents"], 3)
    sound = json.dumps(events)[1:-1]
    outcomes = set()
    for _ in range(300):
        position = chance.randrange(len(sound))
        changed = sound[:position] + chance.choice('{}[]",: 7e\\') + sound[position + 1 :]
        try:
            expected = json.loads(f"[{changed}]", parse_float=Decimal)
        except ValueError:
            expected = None
        try:
            found = decode(changed.encode()).nanoseconds("dur").tolist()
        except ValueError:
            found = None
        outcomes.add(found is None)
        if expected is not None and found is not None:
            assert found == [nanoseconds(event.get("dur")) for event in expected], changed
        elif found is not None:  # a missing comma between events, or a zero before a number
            assert found == decode(sound.encode()).nanoseconds("dur").tolist(), changed
    assert outcomes == {True, False}


def test_the_size_of_a_chunk_changes_nothing(monkeypatch):
    (in_pieces,) = read_traces(REAL)
    for module in (text, jsonstream):
        monkeypatch.setattr(module, "CHUNK_BYTES", 2**30)
    (whole,) = read_traces(REAL)
    np.testing.assert_equal(fields(in_pieces), fields(whole))


@pytest.mark.parametrize("is_spoilt", [False, True])
def test_one_trace_on_several_threads(is_spoilt):
    content = real_text()
    if is_spoilt:
        place = content.index('"dur":', len(content) * 2 // 3)
        content = f'{content[:place]}"speed": inf, {content[place:]}'
    Path("t.json.gz").write_bytes(gzip.compress(content.encode()))
    spread = analyze("t.json.gz", mode="concurrent", workers=3, export_dir="one")
    assert_same(spread, analyze("t.json.gz", export_dir="other"))
    assert len(messages(spread, "bad-events")) == is_spoilt
