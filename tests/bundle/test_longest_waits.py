import pytest
from helpers import TRACE

from nsys_recipes import load
from nsys_recipes.bundle import folder, longest_waits


@pytest.mark.parametrize("batch_rows", [7, 100, 10**6])
def test_any_batches_give_the_first_of_the_longest_waits(batch_rows, bundles, monkeypatch):
    monkeypatch.setattr(folder, "_BATCH_ROWS", batch_rows)
    monkeypatch.setattr(longest_waits, "MOST_WAITS", 20)
    run = load(bundles / TRACE)
    unread = folder.Tables(run.tables.folder, run.tables.declarations, run.tables.on_disk)
    found = longest_waits.find_longest_waits(unread)

    wait_ns = run.collectives["longest_wait_ns"].to_dict()
    waiting = [row for row in wait_ns if wait_ns[row] > 0]
    assert found.waiting == len(waiting) > 20
    assert found.calls.index.tolist() == sorted(waiting, key=lambda row: -wait_ns[row])[:20]
