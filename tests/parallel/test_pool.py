import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from nsys_recipes import RecipeError
from nsys_recipes.parallel import pool
from nsys_recipes.parallel.pool import Pool


def divide(shared, item):
    return shared // item


def die_while_answering(item):
    """The coordinator is kept from reading, so the large answer is stuck halfway in the pipe."""
    if item == "large":
        while not os.path.exists("go"):
            time.sleep(0.01)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGKILL)).start()
        return bytes(2**24)
    return None


def test_each_item_is_answered_once():
    answers = dict(Pool(3).map(partial(divide, 1000), range(1, 50)))
    assert answers == {item - 1: 1000 // item for item in range(1, 50)}
    assert not multiprocessing.active_children()


def own_pid(*_):
    return os.getpid()


def test_the_systems_limit_holds_for_a_size_that_is_set_later(monkeypatch):
    monkeypatch.setattr(pool, "_MOST_WORKERS", 2)
    workers = Pool(1)
    workers.size = 5
    assert len(set(dict(workers.map(own_pid, range(5))).values())) == 2


def test_a_tasks_error_arrives_with_its_place():
    with pytest.raises(ZeroDivisionError) as caught:
        list(Pool(2).map(partial(divide, 1), [1, 0, 1]))
    assert "shared // item" in str(caught.value.__cause__)
    assert not multiprocessing.active_children()


def test_a_worker_killed_in_the_middle_of_an_answer():
    answers = Pool(2).map(die_while_answering, ["small", "large"])
    assert next(answers) == (0, None)
    os.mkdir("go")
    while len(multiprocessing.active_children()) > 1:
        time.sleep(0.01)
    with pytest.raises(RecipeError, match="a worker was killed"):
        next(answers)


def deaf_once(folder, is_deaf):
    """The other task ends once this one is ready to lose a signal."""
    ready = Path(folder, "ready")
    if is_deaf:
        with suppress(SystemExit):
            ready.touch()
            time.sleep(60)
    while not ready.exists():
        time.sleep(0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="its task is not importable when spawned")
def test_a_worker_that_loses_the_signal_is_stopped_all_the_same(tmp_path):
    pool = Pool(2)
    answers = pool.map(partial(deaf_once, tmp_path), [False, True])
    assert next(answers) == (0, None)
    answers.close()
    assert not multiprocessing.active_children()
