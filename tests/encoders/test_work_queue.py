import threading
from asyncio import CancelledError
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context

import pytest

from mirage_guard.concurrency.process import cancelled
from mirage_guard.encoders.work_queue import WorkQueue


@contextmanager
def held(queue):
    """What is submitted in this block is all waiting when it ends."""
    busy, release = threading.Event(), threading.Event()
    queue.submit(lambda _: [busy.set() or release.wait()], [None])
    busy.wait()
    yield
    release.set()


def logged(batches):
    return lambda items: batches.append(items) or items


def test_waiting_callers_share_a_batch_but_not_a_failure():
    queue, batches = WorkQueue(batch_size=16), []

    def invert(items):
        batches.append(len(items))
        return [1 / item for item in items]

    with held(queue):
        results = [queue.submit(invert, [number]) for number in range(5)]

    assert isinstance(results[0].exception(), ZeroDivisionError)
    assert [result.result() for result in results[1:]] == [[1], [1 / 2], [1 / 3], [1 / 4]]
    assert batches[0] == 5


@pytest.mark.parametrize(("size", "first"), [(1, [[0], ["small"]]), (8, [[0, 1, 2, 3, "small"]])])
def test_a_small_task_waits_one_turn_beside_a_heavy_one(size, first):
    queue, run = WorkQueue(size), logged(batches := [])
    with held(queue):
        heavy, small = queue.submit(run, range(200)), queue.submit(run, ["small"])
    assert (heavy.result(), small.result()) == (list(range(200)), ["small"])
    assert batches[: len(first)] == first
    assert max(map(len, batches)) == size


def test_a_slow_batch_gives_way_to_other_work_but_not_to_its_like():
    queue, order = WorkQueue(1), []

    def slow(items):
        order.append(f"{items[0]} starts")
        queue.give_way()
        order.append(f"{items[0]} ends")
        return items

    with held(queue):
        futures = [queue.submit(slow, [name]) for name in "ab"]
        queue.submit(lambda items: order.extend(items) or items, ["quick"])
    assert [future.result() for future in futures] == [["a"], ["b"]]
    assert order == ["a starts", "quick", "a ends", "b starts", "b ends"]


def test_the_rest_of_a_cancelled_request_is_dropped():
    queue, event, done = WorkQueue(1), threading.Event(), []

    def run(items):
        done.extend(items)
        if items == [2]:
            event.set()
        return items

    context = copy_context()
    context.run(cancelled.set, event)
    with pytest.raises(CancelledError):
        context.run(queue.map, run, range(200))
    assert queue.map(run, ["next"]) == ["next"]
    assert done == [0, 1, 2, "next"]


def test_the_rest_is_dropped_after_ctrl_c(monkeypatch):
    queue, run = WorkQueue(1), logged(batches := [])

    def interrupted(future):
        raise KeyboardInterrupt

    with held(queue), monkeypatch.context() as patch:
        patch.setattr(Future, "result", interrupted)
        with pytest.raises(KeyboardInterrupt):
            queue.map(run, range(200))
    assert queue.map(run, ["next"]) == ["next"]
    assert batches == [["next"]]


def test_the_thread_ends_with_its_queue():
    queue = WorkQueue(1)
    thread = queue.call(threading.current_thread)
    del queue
    thread.join(60)
    assert not thread.is_alive()
